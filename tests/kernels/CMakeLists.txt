mm_add_test(kernels_cpu_products SOURCES test_cpu_products.c LIBRARIES mm_kernels)
# The GPU's layout is plain C, so a build without CUDA tests it too.
mm_add_test(kernels_fp4 SOURCES test_fp4.c ${PROJECT_SOURCE_DIR}/kernels/cuda/fused/fp4_blocks.c
            LIBRARIES mm_kernels mm_reference)

# The two loops that have the fewest registers to spare, under the compiler that the bounds are for.
if(CMAKE_CUDA_COMPILER_VERSION MATCHES "^13\\.0\\.")
    set(loops wgmma_fp8 mma_bf16)
    set(bounds 224 112)
    foreach(loop bytes IN ZIP_LISTS loops bounds)
        add_test(NAME kernels_spills_${loop}
                 COMMAND ${CMAKE_COMMAND} -DNVCC=${CMAKE_CUDA_COMPILER} -DLOOP=${loop}
                         -DMOST_BYTES=${bytes} -P ${CMAKE_CURRENT_SOURCE_DIR}/spills.cmake)
        set_tests_properties(kernels_spills_${loop} PROPERTIES LABELS long)
    endforeach()
endif()
