"""Draws a pair of micro-kernels, and runs them in a kernel such as a user would write."""

import traceback

from support import chains, data, kernels
from sweep.problems import FACTORS, pick

LINE_BYTES = 128


def _draw_case(rng, dtype, layout, has_wgmma):
    size = data.DTYPES[FACTORS[dtype][0]].itemsize
    has_tensor_cores = dtype not in ("f32", "f64")
    is_wgmma = has_wgmma and has_tensor_cores and rng.random() < 0.6
    is_held = has_tensor_cores and rng.random() < 0.6
    rows, bytes_of_k = (64, LINE_BYTES) if is_wgmma else (16, 32)
    m, k = rows * pick(rng, [1, 2, 3, 4]), bytes_of_k // size * pick(rng, [1, 2, 3])
    n, second_n = 8 * rng.integers(1, 33 if is_wgmma else 9, 2)
    if is_held:
        # The first product's columns are the second's K.
        n = bytes_of_k // size * pick(rng, [1, 2, 3])
    flags = "--instruction wgmma" if is_wgmma else "--warps rows"
    flags += pick(rng, ["", " --align 8", " --align 16"]) * bool(min(m, n) > 16)
    layout = "nt" if is_wgmma and size != 2 else layout
    return dtype, layout, f"{m}x{n}x{k}", int(second_n) * is_held, flags


def run_micro(backend, rng, dtype, layout):
    """The case, its kinds, and what is wrong if anything is."""
    has_wgmma = kernels.device_arch(backend) == "sm_90"
    dtype = dtype.replace("split", "bf16")
    while True:
        case = _draw_case(rng, dtype, layout, has_wgmma)
        feature = ["wgmma" if "wgmma" in case[4] else "whole rows", *["held A"] * (case[3] > 0)]
        kinds = {"dtype": [dtype], "layout": [case[1]], "feature": feature}
        try:
            chains.check_chain(backend, rng, case)
            backend.close()
        except kernels.RefusedError:
            continue
        except (AssertionError, RuntimeError):
            return case, kinds, traceback.format_exc(limit=-1)
        return case, kinds, None
