#!/usr/bin/env bash
# What can be checked of nvshmem and gin without a GPU, in little time: one fused kernel of each
# compiles with its wgmma intact, and the program loads their libraries or does without them.
# It borrows the folder build, and gives it back as it was configured.
set -euo pipefail
cd "$(dirname "$0")/../.."
PATH=$PATH:/usr/local/cuda/bin
export MINIMOE_VENDORS=$PWD/build/vendors
scripts/setup test vendors

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

fail() {
    echo "check-build.sh: $*" >&2
    exit 1
}

# compile FOLDER PACKAGE
compile() {
    local report=$work/$1.txt loop=${LOOP:-wgmma_bf16}
    mkdir "$work/$1"
    tests/kernels/compile-instance.sh "$loop" "$1" -I"$MINIMOE_VENDORS/nvidia/$2/include" \
        -Werror=all-warnings --keep --keep-dir "$work/$1" -c -o "$work/$1.o" \
        >"$report" || fail "$1 does not compile: $(<"$report")"
    echo "$loop over $1: $(grep -oE '[0-9]+ (registers|bytes (stack|spill) [a-z]+)' "$report" | xargs)"
    if grep -E 'serialized|Performance Loss' "$report"; then
        fail "ptxas serialises wgmma or drops setmaxnreg in the kernel over $1"
    fi
}

compile gin nccl &
compile nvshmem nvshmem
wait $!
readelf -sW "$work"/nvshmem/*.cubin >"$work/symbols" 2>/dev/null
for name in device_state device_lib_version ibgda_device_state; do
    grep -q " nvshmemi_${name}_d$" "$work/symbols" ||
        fail "the kernel's module lacks nvshmemi_${name}_d, which NVSHMEM looks for"
done

[[ -f build/build.ninja ]] || cmake --preset cuda -DMINIMOE_GPUS=native
mapfile -t as_it_was < <(sed -n 's/^MINIMOE_VENDOR/-D&/p' build/CMakeCache.txt)
trap 'rm -rf "$work"; cmake build --no-warn-unused-cli "${as_it_was[@]}" >/dev/null' EXIT
cmake build --no-warn-unused-cli -DMINIMOE_VENDORS="$MINIMOE_VENDORS" -DMINIMOE_VENDOR_KERNELS=none
cmake --build build --parallel "$(nproc)" --target minimoe vendor_plugins vendors_set_up
ctest --test-dir build --output-on-failure --no-tests=error -R '^(vendors_loading|vendors_set_up|cli_vendors)$'
