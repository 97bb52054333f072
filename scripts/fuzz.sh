#!/bin/sh
# Runs the fuzzers side by side for some seconds, from their seeds and from what earlier runs found.
set -eu
build=$1
seconds=$2
seed=$3

fuzz() {
    corpus=$build/corpus/$1
    seeds=tests/fuzz/seeds/$1
    mkdir -p "$corpus"
    [ -d "$seeds" ] || seeds=$corpus
    if ! "$build/fuzz/$1" -max_total_time="$seconds" -seed="$seed" -timeout=20 \
        -artifact_prefix="$build/" "$corpus" "$seeds" 2> "$build/$1.log"; then
        tail -n 60 "$build/$1.log"
        return 1
    fi
    echo "$1: $(tail -n 1 "$build/$1.log")"
}

runs=
for source in tests/fuzz/*.c; do
    fuzz "$(basename "$source" .c)" &
    runs="$runs $!"
done
status=0
for run in $runs; do
    wait "$run" || status=1
done
exit $status
