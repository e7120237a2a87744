# The presets become string literals, so that the program runs from anywhere.
file(GLOB preset_files CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/inputs/models/*.json)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${preset_files})
set(presets "")
foreach(path ${preset_files})
    get_filename_component(name ${path} NAME_WLE)
    file(READ ${path} hex HEX)
    string(REGEX REPLACE "(..)" "\\\\x\\1" escaped "${hex}")
    string(APPEND presets "{\"${name}\", \"${escaped}\"},\n")
endforeach()
file(CONFIGURE OUTPUT presets.inc CONTENT "${presets}")

add_library(mm_inputs STATIC
    checkpoint.c config.c dequantise.c expert_map.c families.c generate.c model_source.c routing.c
    routing_csv.c routing_file.c routing_json.c routing_save.c safetensors.c text.c tokens.c
    weight_files.c weight_source.c)
target_include_directories(mm_inputs PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(mm_inputs PUBLIC mm_dispatch)
