"""Prints, as JSON, what the build that Python imports does with a fixed set of problems."""

import hashlib
import json
import os
import re
import struct
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import tilewright as tw
from bench.problem import Problem as BenchProblem
from bench.shapes import read_shapes
from bench.stand_ins import stand_in
from support import kernels, packed
from support.backend import Backend
from support.paths import PATHS, SIZES, SMS
from sweep.draws import dtype_of, layout_of, run_draw, turn_of
from sweep.problems import Problem

RANDOM_PLANS = 400
LAUNCHED_DRAWS = 40
OTHER_ARCHS = ("sm_80", "sm_89", "sm_120")
HEADERS = ("bf16", "f64", "f32", "tf32", "s8", "e4m3")


def pack_weights(value):
    if isinstance(value, tuple | list):
        return tuple(map(pack_weights, value))
    if isinstance(value, packed.Weights):
        return tw.pack(value.codes, value.format, **value.keywords())
    return value


def explain(arguments, keywords, **options):
    keywords = {name: pack_weights(value) for name, value in keywords.items()}
    try:
        return tw.explain(*pack_weights(arguments), **keywords, **options)
    except tw.Error as error:
        return str(error)


def plans():
    found = {}
    for row in read_shapes(kernels.ROOT / "bench" / "shapes.csv"):
        problem = BenchProblem(row, {})
        operands = problem.operands(stand_in)
        found[row.name] = problem.call(tw.explain, operands, arch="sm_90a", format="json")
    for index in range(RANDOM_PLANS):
        rng = np.random.default_rng(index)
        problem = Problem.varied(rng, dtype_of(index), layout_of(index), is_emulated=False)
        turn = turn_of(index)
        arch = "sm_90a" if turn % 5 else OTHER_ARCHS[turn % len(OTHER_ARCHS)]
        found[f"{arch} {problem}"] = explain(*problem.make(rng)[:2], arch=arch, format="json")
    return found


def code_of(cubin):
    """The hash of each section of machine code or constants in an ELF file."""
    if isinstance(cubin, str):
        return cubin
    (start,) = struct.unpack_from("<Q", cubin, 0x28)
    size, count, of_names = struct.unpack_from("<3H", cubin, 0x3A)
    sections = [struct.unpack_from("<I20xQQ", cubin, start + i * size) for i in range(count)]
    hashes = {}
    for name_at, offset, length in sections:
        name = cubin[sections[of_names][1] + name_at :].partition(b"\0")[0].decode()
        if name.startswith((".text.", ".nv.constant")):
            hashes[name] = hashlib.sha256(cubin[offset : offset + length]).hexdigest()[:16]
    return json.dumps(hashes, indent=0, sort_keys=True)


def machine_code():
    def of_path(name, arch):
        problem = PATHS[name].problem(np.random.default_rng(0), *SIZES)
        return code_of(explain(*problem, arch=arch, max_sms=SMS, format="cubin"))

    def of_header(dtype):
        header, _ = kernels.micro(
            f"--name mm --dtype {dtype} --tile 64x64x32 --layout nt", "sm_90a"
        )
        example = (kernels.ROOT / "examples" / "micro" / "gemm.cu").read_text()
        source = kernels.with_headers(example, {"mm": header})
        return code_of(kernels.compile_source(source, "sm_90a")[0])

    targets = [(name, "sm_90a") for name in PATHS]
    targets += [(name, "sm_80") for name in list(PATHS)[::3] if not name.startswith("hopper")]
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        jobs = {" ".join(target): pool.submit(of_path, *target) for target in targets}
        jobs |= {f"header {dtype}": pool.submit(of_header, dtype) for dtype in HEADERS}
        return {name: job.result() for name, job in jobs.items()}


def from_the_end(log):
    """The padding before an array follows its place in the host's memory, which varies by run."""
    return re.sub(r"byte (\d+) of (\d+)", lambda x: f"{int(x[2]) - int(x[1])} from the end", log)


def launches():
    def logged(run, *arguments):
        with tempfile.NamedTemporaryFile() as log:
            os.environ["TILEWRIGHT_EMULATOR_LOG"] = log.name
            run(*arguments)
            return from_the_end(Path(log.name).read_text()) or "this emulator keeps no log"

    def run_path(name):
        arguments, keywords = PATHS[name].problem(np.random.default_rng(0), *SIZES)
        backend = Backend("emulator")
        # The second launch starts from the parameters that the first one left.
        for _ in range(2):
            backend.run(*arguments, max_sms=SMS, **keywords)
        backend.close()

    found = {name: logged(run_path, name) for name in PATHS}
    return found | {f"draw {i}": logged(run_draw, "emulator", 0, i) for i in range(LAUNCHED_DRAWS)}


if __name__ == "__main__":
    parts = {"plans": plans, "machine-code": machine_code, "launches": launches}
    json.dump(parts[sys.argv[1]](), sys.stdout)
