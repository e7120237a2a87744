add_subdirectory(inputs)

add_executable(minimoe
    main.c option_values.c options.c progress.c report.c system.c
    bench/bench.c bench/ceilings.c bench/communication.c bench/layer.c bench/runs.c bench/shapes.c
    doctor/doctor.c doctor/host.c doctor/trial.c
    launch/host.c launch/job.c launch/launch.c launch/processes.c launch/ranks.c launch/seat.c
    launch/together.c
    micro/clock_fit.c micro/command.c micro/micro_options.c
    project/choices.c project/constants.c project/estimate.c project/project.c
    project/project_options.c project/readings.c project/rows.c project/saved.c project/traffic.c
    run/experts.c run/explain.c run/legs.c run/loop.c run/payloads.c run/plan.c run/ports.c
    run/record.c run/result.c run/run.c run/run_options.c run/summary.c
    run/trace_file.c run/verdict.c run/verifier.c)
target_link_libraries(minimoe PRIVATE mm_inputs mm_micro mm_reference minimoe_layer mm_transport
                                      MPI::MPI_C PkgConfig::hwloc ${CMAKE_DL_LIBS})
if(MM_WITH_CUDA)
    target_sources(minimoe PRIVATE bench/read.cu)
    target_link_libraries(minimoe PRIVATE CUDA::cublasLt)
endif()
set_target_properties(minimoe PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
set_source_files_properties(system.c PROPERTIES COMPILE_DEFINITIONS
    "MM_VERSION=\"${PROJECT_VERSION}\";MM_COMPILER=\"${CMAKE_C_COMPILER_ID} ${CMAKE_C_COMPILER_VERSION}\"")
