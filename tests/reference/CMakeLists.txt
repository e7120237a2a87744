mm_add_test(reference_verdicts SOURCES verdicts.c LIBRARIES mm_inputs mm_reference LABELS reference)
mm_add_test(reference_fp8 SOURCES fp8.c LIBRARIES mm_inputs mm_reference LABELS reference)
