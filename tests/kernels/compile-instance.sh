#!/usr/bin/env bash
# Compiles one fused kernel for Hopper as the build does, and prints the compiler's report.
# Usage: [NVCC=PATH] tests/kernels/compile-instance.sh LOOP FOLDER NVCC_OPTION...
set -euo pipefail
root=$(dirname "$0")/../..

exec "${NVCC:-nvcc}" -std=c++17 -O3 -DNDEBUG -D_GNU_SOURCE -DMM_WITH_CUDA=1 -I"$root" --fmad=false \
    -gencode=arch=compute_90a,code=sm_90a -Xptxas=-v -DMM_INSTANCE=instance -DMM_LOOP="$1" \
    -DMM_FOLDER="$2" -include "transport/$2/link.h" -include "kernels/cuda/loops/$1.cuh" "${@:3}" \
    "$root/kernels/cuda/fused/instance.cu" 2>&1
