#!/bin/sh
# Runs a linear layer with a fused bias and GELU, on the GPU if there is one, and shows its plan.
set -eu
tilewright=$1
epilogue='gelu(acc + bias[n])'

show() {
    printf "\n\$ %s %s --epilogue '%s'\n" "$tilewright" "$*" "$epilogue"
    "$tilewright" "$@" --epilogue "$epilogue"
}

# Without --arch, emit needs a GPU.
if "$tilewright" emit -m 1 -n 1 -k 1 > /dev/null 2>&1; then
    show explain -m 4096 -n 4096 -k 4096 --dtype bf16 --layout nt
    show run -m 4096 -n 4096 -k 4096 --dtype bf16 --layout nt
else
    printf '\nThere is no usable GPU, so here is the plan for an H100, then a run on the CPU.\n'
    show explain -m 4096 -n 4096 -k 4096 --dtype bf16 --layout nt --arch sm_90a
    show run -m 1024 -n 1024 -k 1024 --dtype bf16 --layout nt --device cpu
fi
