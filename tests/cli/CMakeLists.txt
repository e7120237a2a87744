find_package(Python3 3.10 COMPONENTS Interpreter)
if(NOT Python3_FOUND)
    message(STATUS "miniMoE: there is no Python 3, so the command-line tests are left out")
    return()
endif()

set(cli ${Python3_EXECUTABLE} -B ${CMAKE_CURRENT_SOURCE_DIR}/main.py $<TARGET_FILE:minimoe>)
foreach(suite options results workloads faults pitfalls random fp8_checkpoints verdict cluster doctor decks explained bench project)
    add_test(NAME cli_${suite} COMMAND ${cli} cpu test_${suite})
    set_tests_properties(cli_${suite} PROPERTIES TIMEOUT 600)
endforeach()
if(MM_WITH_CUDA)
    add_test(NAME cli_gpu COMMAND ${cli} cuda)
    set_tests_properties(cli_gpu PROPERTIES LABELS gpu SKIP_RETURN_CODE 77 TIMEOUT 600
                                            RESOURCE_LOCK gpu)
    add_test(NAME cli_endurance COMMAND ${cli} cuda test_endurance)
    set_tests_properties(cli_endurance PROPERTIES LABELS endurance SKIP_RETURN_CODE 77 TIMEOUT 1200
                                                  RESOURCE_LOCK gpu)
endif()
