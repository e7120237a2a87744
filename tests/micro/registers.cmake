# Reads off the compiler's report what dormant code adds to the callers with 8 live values.
execute_process(
    COMMAND ${NVCC} -std=c++17 -O3 -DNDEBUG -D_GNU_SOURCE -DMM_WITH_CUDA=1 -I${ROOT} -arch=sm_90
            -Xptxas=-v -cubin -o registers.cubin ${ROOT}/micro/callers/own.cu
    ERROR_VARIABLE report COMMAND_ERROR_IS_FATAL ANY)

# The library is no_code or link_kindN, and the caller 0 for fma or 1 for stream.
function(registers_of library caller result)
    set(kernel "${library}E*L9mm_caller${caller}ELi8E[^\n]*\n")
    if(NOT report MATCHES "${kernel} *0 bytes stack frame, 0 bytes spill[^\n]*\n[^\n]*Used ([0-9]+)")
        message(FATAL_ERROR "caller ${caller} with ${library} spills, or is missing:\n${report}")
    endif()
    set(${result} ${CMAKE_MATCH_1} PARENT_SCOPE)
endfunction()

function(expect_at_most library caller added)
    registers_of(no_code ${caller} absent)
    registers_of(${library} ${caller} dormant)
    math(EXPR most "${absent} + ${added}")
    if(dormant GREATER most)
        message(SEND_ERROR "${library} takes caller ${caller} from ${absent} registers to ${dormant}")
    endif()
endfunction()

set(gda link_kind1)
set(proxy link_kind2)
expect_at_most(${gda} 0 3)
expect_at_most(${proxy} 0 5)
# One more would cost the streaming caller two of its eight resident blocks.
expect_at_most(${gda} 1 0)
expect_at_most(${proxy} 1 0)
