/* A thread's biases, for whatever follows a GEMM. */
#ifndef MM_KERNELS_BIASES_CUH
#define MM_KERNELS_BIASES_CUH

#include "base/portable.h"

/* Of neighbouring features. */
template <uint32_t COUNT> struct bias_run {
    alignas(MM_MIN(COUNT, 4) * sizeof(float)) float of[COUNT];
};

template <uint32_t COUNT> MM_WORKER struct bias_run<COUNT> biases_at(const float *first) {
    return *(const struct bias_run<COUNT> *)first;
}

/*
 * Zeros without `biases`, and past the matrix's last feature, which no run straddles. With a gate,
 * `matrix` 1 is up.
 */
template <uint32_t COUNT>
MM_WORKER struct bias_run<COUNT> load_biases(const float *biases, uint32_t matrix, uint32_t feature,
                                             uint32_t features) {
    struct bias_run<COUNT> run = {
    };
    if (biases && feature < features)
        run = biases_at<COUNT>(&biases[matrix * features + feature]);
    return run;
}

#endif
