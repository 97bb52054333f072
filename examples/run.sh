#!/bin/sh
# Usage: examples/run.sh [BUILD [M]...]
# Builds the C examples but llama.c against a build folder, and runs them. The last two need a GPU,
# and the CUDA toolkit's cuda.h. Each M is a size for the exported kernel.
set -eu
here=$(dirname "$(realpath "$0")")
build=$(realpath "${1:-$here/../build}")
[ $# -gt 1 ] && shift || set -- 1 77 1000 4321 8192
out=$(mktemp -d)
trap 'rm -r "$out"' EXIT
cd "$out"

compile() {
    cc -O2 -Wall -Wextra -I. -I"$here/../include" -I"${CUDA_HOME:-/usr/local/cuda}/include" "$@"
}

# The linker does not look where the loader does, and a container or the emulator has the driver there.
driver=-l:libcuda.so.1
for folder in $(echo "${LD_LIBRARY_PATH:-}" | tr : ' ') \
    $(/sbin/ldconfig -p | sed -n 's|.* => \(.*\)/libcuda.so.1$|\1|p'); do
    driver="$driver -L$folder"
done

compile "$here/first.c" -L"$build" -Wl,-rpath,"$build" -ltilewright -o first
./first

compile "$here/experts.c" -L"$build" -Wl,-rpath,"$build" -ltilewright -lm -o experts
./experts

# shellcheck disable=SC2086
compile "$here/mlp_graph.c" -L"$build" -Wl,-rpath,"$build" -ltilewright $driver -o mlp_graph
./mlp_graph

"$build/tilewright" export -m 1..8192 -n 512 -k 2048 --layout nt --out-dtype f32 \
    --epilogue 'acc + bias[n]' --schedule split=stream-k --max-kernels 6 --name linear -o .
# shellcheck disable=SC2086
compile "$here/exported.c" linear.c $driver -o exported
./exported "$@"
