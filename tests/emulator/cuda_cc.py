#!/usr/bin/env python3
"""A compiler for TILEWRIGHT_EMULATOR_CC, with which the emulator runs a user's own CUDA C.

It rewrites CUDA's words as plain C, and points micro-kernel headers at the emulator's instructions.
docs/emulator.md says what it takes.
"""

import os
import re
import sys
from pathlib import Path

PRELUDE = """#include <math.h>
#pragma GCC diagnostic ignored "-Wincompatible-pointer-types"
#pragma GCC diagnostic ignored "-Wsign-compare"
#pragma GCC diagnostic ignored "-Wunknown-pragmas"
typedef struct { unsigned x; } EmulatedIndex;
#define threadIdx ((EmulatedIndex){thread_index()})
#define blockIdx ((EmulatedIndex){block_index()})
#define blockDim ((EmulatedIndex){thread_count()})
#define gridDim ((EmulatedIndex){block_count()})
#define __syncthreads sync_block
#define __syncwarp() sync_warp()
#define __shfl_sync(mask, x, lane) _Generic((x), int: (int)shuffle(x, lane), \\
    float: f32_from_bits(shuffle(f32_bits(x), lane)), unsigned: shuffle(x, lane))
#define __shfl_xor_sync(mask, x, bits) __shfl_sync(mask, x, (thread_index() % 32) ^ (bits))
#define __device__
#define __forceinline__
#define __grid_constant__
#define __restrict__
#define min(a, b) ((a) < (b) ? (a) : (b))
#define max(a, b) ((a) > (b) ? (a) : (b))
"""
KERNEL = re.compile(
    r'extern "C"\s+__global__\s+void\s+(?:__launch_bounds__\(([^{;]*?)\)\s+)?(\w+)\(([^()]*)\)\s*{'
)
SHARED = re.compile(r"extern __shared__ (?:__align__\(.*?\) )?([\w ]+) (\w+)\[\];")
INCLUDE = re.compile(r'^#include "(.*)"', re.M)
# The emulator's own are macros, which need the header's constants.
BY_PREFIX = {
    "mma_f32": "mma_of",
    "mma_s32": "mma_of",
    "wgmma": "wgmma_of",
    "wgmma_from_registers": "wgmma_from_registers_of",
}


def _instructions(part):
    """Replaces the parts of a header that come from device/ptx/."""
    prefix = re.search(r"^(\w+_)DEVICE ", part[0], re.M)[1]
    names = re.findall(rf"^(?:#define |{prefix}DEVICE [^(]*){prefix}(\w+)", part[0], re.M)
    return "".join(
        f"#define {prefix}{name}(...) {BY_PREFIX[name]}({prefix}, __VA_ARGS__)\n"
        if name in BY_PREFIX
        else f"#define {prefix}{name} {name}\n"
        for name in dict.fromkeys(names)
    )


def _kernel(match):
    """Writes what host_ptx.h's KERNEL would, but for any number of parameters."""
    bounds, name, parameters = match.groups()
    threads, ctas, *_ = f"{bounds or 1024}, 1".split(",")
    fields = [re.search(r"(\w+)\s*$", x)[1] for x in parameters.split(",")]
    copies = (
        f"__builtin_memcpy((void *)&p->{x}, from[{i}], sizeof p->{x});"
        for i, x in enumerate(fields)
    )
    declarations = f"""
        typedef struct {{ {parameters.replace(",", ";")}; }} {name}_Params;
        static void {name}_body({parameters});
        static void {name}_run(const void *given) {{
            const {name}_Params *p = given; {name}_body({", ".join(f"p->{x}" for x in fields)});
        }}
        static void {name}_gather(void *to, void **from) {{
            {name}_Params *p = to; {" ".join(copies)}
        }}
        const EmulatedKernel {name} = {{{name}_run, EMULATED_CAPABILITY, sizeof({name}_Params),
                                        {threads}, {ctas}, {name}_gather}};
        static void {name}_body({parameters}) {{"""
    return " ".join(declarations.split()) + "\n" * match[0].count("\n")


def as_c(source):
    """`source` has its headers in it."""
    parts = r"// ==== device/ptx/.*?(?=// ==== device/(?!ptx/))"
    source = re.sub(parts, _instructions, source, flags=re.S)
    return PRELUDE + SHARED.sub(r"\1 *\2 = shared_pointer();", KERNEL.sub(_kernel, source))


def with_includes(source, folders, seen):
    def text_of(match):
        found = [path for folder in folders if (path := Path(folder, match[1])).is_file()]
        if not found:
            return match[0]  # The compiler reports it.
        if found[0] in seen:
            return ""
        seen.add(found[0])
        return with_includes(found[0].read_text(), folders, seen)

    return INCLUDE.sub(text_of, source)


def main(path, *flags):
    prelude, mark, source = Path(path).read_text().partition('#line 1 "kernel"\n')
    folders = [flag[2:] for flag in flags if flag.startswith("-I")]
    Path(path).write_text(prelude + mark + as_c(with_includes(source, folders, set())))
    compiler = os.environ.get("CC", "cc")
    os.execvp(compiler, [compiler, path, *flags, "-Wno-error"])


if __name__ == "__main__":
    main(*sys.argv[1:])
