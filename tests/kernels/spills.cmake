# A loop that lanes leave singly, or a value that is held through a main loop, multiplies the fused
# kernel's spills. Reads them off the compiler's report.
execute_process(
    COMMAND ${NVCC} -std=c++17 -O3 -DNDEBUG -D_GNU_SOURCE -DMM_WITH_CUDA=1 -I${ROOT} --fmad=false
            -gencode=arch=compute_90a,code=sm_90a -DMM_FOLDER=gda -DMM_INSTANCE=instance
            -DMM_LOOP=${LOOP} -include transport/gda/link.h -include kernels/cuda/loops/${LOOP}.cuh
            -Xptxas=-v -cubin -o ${LOOP}.cubin ${ROOT}/kernels/cuda/fused/instance.cu
    ERROR_VARIABLE report COMMAND_ERROR_IS_FATAL ANY)
if(NOT report MATCHES "([0-9]+) bytes spill stores" OR CMAKE_MATCH_1 GREATER MOST_BYTES)
    message(FATAL_ERROR "${LOOP} over gda may spill ${MOST_BYTES} bytes:\n${report}")
endif()
