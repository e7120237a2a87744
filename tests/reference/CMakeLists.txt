mm_add_test(reference_verdicts SOURCES verdicts.c LIBRARIES mm_inputs mm_reference LABELS reference)
