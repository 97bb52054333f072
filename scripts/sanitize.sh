#!/bin/sh
# Usage: sanitize.sh address|thread BUILD
# Runs the host code, and through the emulator its GPU path, under gcc's sanitizers.
set -eu
kind=$1
build=$2

# Python is not instrumented, so the runtime must be loaded before it starts.
suite() {
    runtime=$1
    shift
    make "$@" BUILD="$build" CMAKE_FLAGS="$flags" \
        PRELOAD="LD_PRELOAD=$(gcc -print-file-name="$runtime") ASAN_OPTIONS=detect_leaks=0"
}

if [ "$kind" = address ]; then
    flags="-DCMAKE_C_COMPILER=gcc -DCMAKE_C_FLAGS_RELEASE=-O1 -DTILEWRIGHT_SANITIZE=address,undefined"
    make test-unit BUILD="$build" CMAKE_FLAGS="$flags"
    # These spend their time in compilers and NumPy.
    others="test_nvrtc or nvcc or not_spill or bank_conflicts or test_bench or test_fit or test_docs"
    others="$others or nvrtc_takes or is_short_public or worst_error"
    # These sweep kernels, which are not instrumented, through host code that others reach.
    sweeps="small_integers or no_split_hangs or any_number_of_sms or any_tile_and_layout"
    sweeps="$sweeps or rounded_once or a_batch_and_a_split or test_batch_invariance or test_paths"
    sweeps="$sweeps or every_dtype_and_layout or any_blocks_and_dtype or each_operand_has_its_own"
    sweeps="$sweeps or rows_and_chains or test_attention or within_its_bound or worst_error"
    suite libasan.so test-cpu ARGS="-k 'not ($others)'"
    suite libasan.so test-emulator ARGS="-k 'not ($sweeps)'"
else
    flags="-DCMAKE_C_COMPILER=gcc -DCMAKE_C_FLAGS_RELEASE=-O1 -DTILEWRIGHT_SANITIZE=thread"
    # The CPU back end starts threads in a forked child, on purpose.
    export TSAN_OPTIONS="halt_on_error=1 die_after_fork=0"
    make test-unit BUILD="$build" CMAKE_FLAGS="$flags" UNIT_TESTS='thread|driver'
    suite libtsan.so test-cpu test-emulator ARGS="-k thread"
fi
