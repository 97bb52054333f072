"""Measures the CPU time of a cold compile, for each recipe and the largest texts. Needs no GPU."""

import functools
import os
import time
from typing import Any

import tilewright as tw
from bench import recipes
from bench.stand_ins import stand_in

SIZE = 4096
LARGEST = {
    "1,024 functions of acc": recipes.deepest_text(),
    "1,024 functions of x[n]": recipes.deepest_text("x0[n]"),
    "every limit at once": recipes.widest_text(),
}


def _compile(label: str, a: Any, b: Any, epilogue: str, /, **keywords: Any) -> None:
    start = time.process_time()
    tw.explain(a, b, epilogue, arch="sm_90a", format="cubin", **keywords)
    print(f"{label:68}{time.process_time() - start:6.2f} s", flush=True)


def _matmul(label: str, a: Any, b: Any, epilogue: str = "acc", /, **keywords: Any) -> Any:
    """Stand in for tw.matmul. The results have the right shapes, for a next call."""
    _compile(label, a, b, epilogue, **keywords)
    one_k = tuple(x[..., :1, :] for x in b) if isinstance(b, tuple) else b[..., :1, :]
    unscaled = {name: x for name, x in keywords.items() if not name.startswith(("a_", "b_"))}
    return tw.matmul(a[..., :1], one_k, epilogue, **unscaled)


def main() -> None:
    os.environ["TILEWRIGHT_CACHE_DIR"] = os.devnull
    a = stand_in((SIZE, SIZE), "bf16")
    _compile("No epilogue, and loading NVRTC", a, a.T, "acc")
    for title, code in recipes.read_recipes().items():
        recipes.run_recipe(code, functools.partial(_matmul, title), stand_in, (SIZE,) * 3)
    for title, text in LARGEST.items():
        operands = recipes.operands_of(text, stand_in, SIZE, SIZE)
        for dtype, out in [("bf16", "bf16"), ("bf16", "f32"), ("f64", "f64")]:
            a = stand_in((SIZE, SIZE), dtype)
            _compile(f"{title}, {dtype} to {out}", a, a.T, text, out_dtype=out, **operands)


if __name__ == "__main__":
    main()
