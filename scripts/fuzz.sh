#!/bin/sh
# Runs each fuzzer for some seconds, from its seeds and from what earlier runs found.
set -eu
build=$1
seconds=$2

for source in tests/fuzz/*.c; do
    name=$(basename "$source" .c)
    corpus=$build/corpus/$name
    seeds=tests/fuzz/seeds/$name
    mkdir -p "$corpus"
    [ -d "$seeds" ] || seeds=$corpus
    if ! "$build/fuzz/$name" -max_total_time="$seconds" -timeout=20 -artifact_prefix="$build/" \
        "$corpus" "$seeds" 2> "$build/$name.log"; then
        tail -n 60 "$build/$name.log"
        exit 1
    fi
    echo "$name: $(tail -n 1 "$build/$name.log")"
done
