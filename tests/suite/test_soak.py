"""Mixed launches on four streams at once. Each must give the bits of a verified first run."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tilewright as tw
from support import data, forcing, generate, reference
from support.arrays import GUARD_BYTES
from support.paths import PATHS
from support.streams import Stream, on_streams

pytestmark = pytest.mark.device

STREAMS = 4
LAUNCHES = 10_000
WORKSPACE_BYTES = 32 << 20
FEW_PATHS = ["hopper-ping-pong-split", "hopper-unaligned-split", "portable-owner", "portable-f64"]


class Case:
    def __init__(self, backend, rng, name):
        self.name = name
        m, n = (16 * int(x) for x in rng.integers(1, backend.pick(9, 25), 2))
        k = 16 * int(rng.integers(*backend.pick((16, 24), (32, 160))))
        self.arguments, self.keywords = PATHS[name].problem(rng, m, n, k)
        self.keywords["max_sms"] = generate.choose(rng, backend.pick([None], [None, None, 24, 50]))
        if PATHS[name].ragged == "m":
            # Rows past the last end are cleared only in results that the library allocates.
            self.keywords["offsets"][-1] = len(self.keywords.get("rows", self.arguments[0]))
        self.operands = backend.upload(self.arguments)
        self.options = {key: backend.upload(value) for key, value in self.keywords.items()}

    def compile(self):
        tw.explain(*self.operands, format="cubin", **self.options)

    def verify(self, backend):
        results = backend.check(*self.arguments, **self.keywords)
        names = ["out", *reference.stored_names(self.arguments[2])]
        results = results if isinstance(results, tuple) else (results,)
        # An epilogue may have no main result.
        self.results = dict(zip(names[-len(results) :], map(np.array, results), strict=True))
        self.operands = (on_streams(self.operands[0]), *self.operands[1:])


class Outputs:
    """One stream's results of every case, in one poisoned buffer with gaps between them."""

    def __init__(self, backend, cases):
        starts = {}
        end = GUARD_BYTES
        for case in cases:
            for name, values in case.results.items():
                starts[case, name] = end
                end += (values.nbytes // GUARD_BYTES + 2) * GUARD_BYTES
        self.poison = data.poisoned_bytes(end)
        self.wanted = self.poison.copy()
        self.buffer = backend.upload(self.poison.view(np.int8))
        self.starts = starts
        self.of = {case: {} for case in cases}
        for (case, name), start in starts.items():
            values = case.results[name]
            self.wanted[start : start + values.nbytes] = np.frombuffer(values.tobytes(), np.uint8)
            strides = tuple(stride // values.itemsize for stride in values.strides)
            self.of[case][name] = self.buffer.view(
                start=start, shape=values.shape, strides=strides, dtype=values.dtype
            )

    def check_and_poison(self):
        image = self.buffer.image()
        if not np.array_equal(image, self.wanted):
            first = np.flatnonzero(image != self.wanted)[0]
            case, name = min(self.starts, key=lambda key: (first - self.starts[key]) % image.size)
            shapes = [x.shape for x in (case.arguments[0], case.results[name])]
            pytest.fail(f"{case.name}: '{name}' changed; A and the result are {shapes}")
        self.buffer.library.memory.write(self.buffer.address, self.poison)


def test_soak(backend, rng, request):
    names = [x for x in backend.pick(FEW_PATHS, PATHS) if forcing.allows(PATHS[x].schedule)]
    cases = [Case(backend, rng, name) for name in names]
    with ThreadPoolExecutor() as pool:
        list(pool.map(Case.compile, cases))
    streams = [Stream(backend, backend.pick(1 << 20, WORKSPACE_BYTES)) for _ in range(STREAMS)]
    for stream in streams:
        request.addfinalizer(stream.close)
    for case in cases:
        case.verify(backend)
    outputs = [Outputs(backend, cases) for _ in streams]

    # On one SM this takes long enough for a whole round to queue up behind it on each stream.
    size = backend.pick(16, 3072)
    square = on_streams(backend.upload(np.zeros((size, size), data.DTYPES["bf16"])))
    squares = [backend.upload(data.poisoned(square.shape, "bf16")) for _ in streams]

    rounds = backend.pick(2, -(-LAUNCHES // (STREAMS * len(cases))))
    for _ in range(rounds):
        for stream, out in zip(streams, squares, strict=True):
            stream.matmul(square, square, out=out, max_sms=1, workspace_limit=0)
        for turn in zip(*(rng.permutation(cases) for _ in streams), strict=True):
            for stream, results, case in zip(streams, outputs, turn, strict=True):
                stream.matmul(*case.operands, **case.options | results.of[case])
        for stream, results in zip(streams, outputs, strict=True):
            stream.wait()
            results.check_and_poison()
    assert all(stream.calls >= rounds * len(cases) for stream in streams)
