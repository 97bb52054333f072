#!/bin/sh
# Usage: run.sh [ARCH [TILE]]
# Builds gemm.cu and chain.cu with nvcc, and runs them on the GPU. TILE is the f64 GEMM's.
set -eu
here=$(dirname "$0")
tilewright=${TILEWRIGHT_BUILD:-$here/../../build}/tilewright
[ -x "$tilewright" ] || tilewright=tilewright
arch=${1:-sm_$(nvidia-smi --id=0 --query-gpu=compute_cap --format=csv,noheader | tr -d .)}
folder=$(mktemp -d)
trap 'rm -r "$folder"' EXIT

micro() {
    name=$1
    shift
    "$tilewright" micro --arch "$arch" --name "$name" -o "$folder/$name.h" "$@"
}

micro mm --dtype f64 --tile "${2:-128x64x16}" --layout nt
micro up --dtype f16 --tile 128x64x128 --warps 4x2
micro down --dtype f16 --tile 128x128x64 --warps 4x2
nvcc -O2 -arch="$arch" -I"$folder" "$here/main.cu" -lcublas -o "$folder/examples"
"$folder/examples"
