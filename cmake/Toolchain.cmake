set(MINIMOE_CUDA AUTO CACHE STRING "Build the GPU code: AUTO, ON or OFF")
set(MINIMOE_SANITIZE "" CACHE STRING "Sanitizers for the C code, such as address,undefined")
option(MINIMOE_WERROR "Treat warnings as errors" OFF)

if(NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

set(MM_WITH_CUDA OFF)
if(MINIMOE_CUDA STREQUAL "AUTO")
    include(CheckLanguage)
    check_language(CUDA)
    if(CMAKE_CUDA_COMPILER)
        set(MM_WITH_CUDA ON)
    endif()
elseif(MINIMOE_CUDA)
    set(MM_WITH_CUDA ON)
endif()

if(MM_WITH_CUDA)
    # The PTX for sm_80 serves every GPU that has no machine code here.
    set(CMAKE_CUDA_ARCHITECTURES "80-virtual;90-real" CACHE STRING "GPUs of the portable kernels")
    set(CMAKE_CUDA_STANDARD 17)
    enable_language(CUDA)
    find_package(CUDAToolkit 12.3 REQUIRED)
else()
    message(STATUS "miniMoE: built without CUDA, so only --device cpu will run")
endif()

include_directories(${PROJECT_SOURCE_DIR})
add_compile_definitions(_GNU_SOURCE MM_WITH_CUDA=$<BOOL:${MM_WITH_CUDA}>)
add_compile_options(
    "$<$<COMPILE_LANGUAGE:C>:-Wall;-Wextra;-Wshadow;-Wstrict-prototypes>"
    "$<$<COMPILE_LANGUAGE:CUDA>:-Xcompiler=-Wall,-Wextra,-fno-exceptions,-fno-threadsafe-statics>")
if(MINIMOE_WERROR)
    add_compile_options("$<$<COMPILE_LANGUAGE:C>:-Werror>"
                        "$<$<COMPILE_LANGUAGE:CUDA>:-Werror=all-warnings>")
endif()
if(MINIMOE_SANITIZE)
    add_compile_options(
        "$<$<COMPILE_LANGUAGE:C>:-g;-fsanitize=${MINIMOE_SANITIZE};-fno-sanitize-recover=all>")
    add_link_options(-fsanitize=${MINIMOE_SANITIZE})
endif()
