mm_add_test(test_output SOURCES test_output.c LIBRARIES mm_base)
mm_add_test(test_timing GPU SOURCES test_timing.c LIBRARIES mm_test_support)
mm_add_test(test_ratios SOURCES test_ratios.c LIBRARIES mm_base)
