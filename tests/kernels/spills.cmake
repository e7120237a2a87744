# A loop that lanes leave singly, or a value that is held through a main loop, multiplies the fused
# kernel's spills. Reads them off the compiler's report.
execute_process(
    COMMAND ${CMAKE_COMMAND} -E env NVCC=${NVCC} ${CMAKE_CURRENT_LIST_DIR}/compile-instance.sh
            ${LOOP} gda -cubin -o ${LOOP}.cubin
    OUTPUT_VARIABLE report COMMAND_ERROR_IS_FATAL ANY)
if(NOT report MATCHES "([0-9]+) bytes spill stores" OR CMAKE_MATCH_1 GREATER MOST_BYTES)
    message(FATAL_ERROR "${LOOP} over gda may spill ${MOST_BYTES} bytes:\n${report}")
endif()
