add_library(mm_test_rig STATIC rig.c)
target_link_libraries(mm_test_rig PUBLIC mm_reference mm_test_support)

mm_add_test(layer_random_jobs GPU SOURCES random_jobs.c LIBRARIES mm_test_rig minimoe_layer
            LABELS transport)
# A job takes 3 times as long under ASan, and more than 15 times under TSan.
set(seeds 200)
if(MINIMOE_SANITIZE MATCHES thread)
    set(seeds 12)
elseif(MINIMOE_SANITIZE)
    set(seeds 50)
endif()
target_compile_definitions(layer_random_jobs PRIVATE DEFAULT_SEEDS=${seeds})

# As a user links it: the library then has a CUDA runtime of its own, and the streams are another's.
if(NOT MINIMOE_SANITIZE)
    mm_add_test(layer_shared_library GPU SOURCES random_jobs.c LIBRARIES mm_test_rig minimoe_shared)
    target_compile_definitions(layer_shared_library PRIVATE DEFAULT_SEEDS=12)
endif()

mm_add_test(layer_functions GPU SOURCES functions.c LIBRARIES mm_test_rig minimoe_layer)
mm_add_test(layer_four_bits GPU SOURCES four_bits.c LIBRARIES mm_test_rig minimoe_layer)
mm_add_test(layer_tiles GPU SOURCES tiles.c LIBRARIES mm_test_rig minimoe_layer)
mm_add_test(layer_batches GPU SOURCES batches.c LIBRARIES mm_test_rig minimoe_layer
            LABELS transport)
mm_add_test(layer_routing GPU SOURCES routing.c LIBRARIES mm_test_rig minimoe_layer)
mm_add_test(layer_misuse GPU SOURCES misuse.c LIBRARIES mm_test_rig minimoe_layer)
mm_add_test(layer_pitfalls GPU SOURCES pitfalls.c LIBRARIES mm_test_rig minimoe_layer)
mm_add_test(layer_time_slices GPU SOURCES time_slices.c LIBRARIES mm_test_rig minimoe_layer)
mm_add_test(layer_traffic GPU SOURCES traffic.c LIBRARIES mm_test_rig minimoe_layer)
mm_add_test(layer_tracing GPU SOURCES tracing.c LIBRARIES mm_test_rig minimoe_layer)
mm_add_test(layer_planning SOURCES planning.c LIBRARIES mm_test_rig minimoe_layer)
mm_add_test(layer_plans GPU SOURCES plans.c LIBRARIES mm_test_rig minimoe_layer LABELS transport)
mm_add_test(layer_budget GPU SOURCES budget.c LIBRARIES mm_test_rig minimoe_layer LABELS transport)

mm_add_test(layer_roles SOURCES roles.c LIBRARIES mm_test_rig minimoe_layer LABELS transport)
if(MINIMOE_SANITIZE MATCHES thread)
    foreach(ordering release claim)
        set(name layer_roles_without_${ordering})
        string(TOUPPER WITHOUT_${ordering} definition)
        mm_add_test(${name} SOURCES roles.c weakened_roles.c LIBRARIES mm_test_rig minimoe_layer
                    LABELS transport)
        target_compile_definitions(${name} PRIVATE ${definition})
        set_tests_properties(${name} PROPERTIES ENVIRONMENT TSAN_OPTIONS=halt_on_error=1
                             PASS_REGULAR_EXPRESSION "ThreadSanitizer: data race")
    endforeach()
endif()
