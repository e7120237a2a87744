target_sources(mm_kernels PRIVATE fused/blocks.c fused/fp4_blocks.c fused/host.c split/cublas.cu
                                  split/route.cu split/steps.cu)
target_link_libraries(mm_kernels PRIVATE CUDA::cublas)

# Any warp of any instance may take a sum, so no compiler may choose how a copy of it rounds.
set(exact $<$<COMPILE_LANGUAGE:CUDA>:--fmad=false>)
add_library(mm_legs OBJECT)
target_link_libraries(mm_legs PRIVATE mm_dispatch)
target_compile_options(mm_legs PRIVATE ${exact})
target_sources(mm_kernels PRIVATE $<TARGET_OBJECTS:mm_legs>)
mm_add_instances(mm_legs mm_leg_instances split/legs.cu)

mm_read_list(${CMAKE_CURRENT_SOURCE_DIR}/loops/list.def rows)
foreach(row ${rows})
    string(REPLACE ":" ";" row ${row})
    list(POP_FRONT row loop architecture)
    set(target mm_loop_${loop})
    add_library(${target} OBJECT)
    target_link_libraries(${target} PRIVATE mm_dispatch)
    target_compile_options(${target} PRIVATE ${exact})
    target_sources(mm_kernels PRIVATE $<TARGET_OBJECTS:${target}>)

    set(left_out "")
    # A native build is a first run's, which should not wait for the 4-bit loop.
    if(NOT MM_WITH_KERNELS OR (MINIMOE_GPUS STREQUAL "native" AND loop MATCHES "_fp4$"))
        set(left_out LEFT_OUT)
    endif()
    if(architecture STREQUAL "SMALL")
        # The large GPUs run it only under a cap, for which PTX will do.
        set(architectures ${CMAKE_CUDA_ARCHITECTURES})
        list(TRANSFORM architectures REPLACE "^(90|100)(-real)?$" 90-virtual)
        list(REMOVE_DUPLICATES architectures)
        set_target_properties(${target} PROPERTIES CUDA_ARCHITECTURES "${architectures}")
        if(MM_NATIVE_GPUS MATCHES "^((80|90|100);?)+$")
            set(left_out LEFT_OUT)
        endif()
    elseif(NOT architecture STREQUAL "ANY")
        set_target_properties(${target} PROPERTIES CUDA_ARCHITECTURES OFF)
        target_compile_options(${target} PRIVATE
            $<$<COMPILE_LANGUAGE:CUDA>:-gencode=arch=compute_${architecture},code=sm_${architecture}>)
        string(REGEX MATCH "[0-9]+" capability ${architecture})
        if(MM_NATIVE_GPUS AND NOT capability IN_LIST MM_NATIVE_GPUS)
            set(left_out LEFT_OUT)
        endif()
    endif()

    set(prelude "#define MM_LOOP ${loop}\n#include \"kernels/cuda/loops/${loop}.cuh\"")
    mm_add_instances(${target} mm_${loop}_instances fused/instance.cu TRAIT FUSED
                     PRELUDE "${prelude}" ${left_out})
    file(CONFIGURE OUTPUT instances/${loop}.cu CONTENT [[
#define MM_MAIN_LOOP mm_${loop}_loop
#define MM_FUSED_INSTANCES mm_${loop}_instances
#define MM_KERNELS_${left_out}
${prelude}
#include "kernels/cuda/fused/main_loop.cu"
]])
    target_sources(${target} PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/instances/${loop}.cu)
endforeach()
