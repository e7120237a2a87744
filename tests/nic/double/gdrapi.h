#ifndef MM_TESTS_NIC_DOUBLE_GDRAPI_H
#define MM_TESTS_NIC_DOUBLE_GDRAPI_H

/* The steps are 1, opening; 2, pinning; 3, mapping. */
extern int gdr_failing_step, gdr_steps_held;

#endif
