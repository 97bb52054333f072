"""Runs tilewright on the back end under test, with operands and results as NumPy arrays."""

import json
import os
import subprocess
import sys
import textwrap

import numpy as np

import tilewright as tw
from support import forcing, packed, parts, reference
from support.arrays import ArrayLibrary
from support.memory import DeviceMemory, HostMemory

_PRELUDE = """
import numpy as np
import tilewright as tw
from support import data
from support.backend import Backend
backend = Backend({name!r})
rng = np.random.default_rng(0)
"""


def start_python(code, **settings):
    """A fresh process that can import what this one can. A setting of None is removed."""
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), **settings}
    start = "from support import forcing; forcing.install()\n" if forcing.kernel() else ""
    return subprocess.Popen(
        [sys.executable, "-c", start + textwrap.dedent(code)],
        env={name: str(value) for name, value in environment.items() if value is not None},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def output_of(process):
    printed, errors = process.communicate()
    assert process.returncode == 0, errors
    return printed


class Backend:
    def __init__(self, name, seed=0, device=0):
        self.name = name
        self.on_gpu = name != "cpu"
        memory = DeviceMemory(device) if self.on_gpu else HostMemory()
        is_emulated = "emulator" in memory.name.lower()
        assert is_emulated == (name == "emulator"), f"--backend {name} found '{memory.name}'"
        self.arrays = ArrayLibrary(memory, np.random.default_rng(seed))

    def close(self):
        self.arrays.close()

    def pick(self, small, full):
        """`full` on the real GPU, where kernels and arithmetic are cheap, and `small` elsewhere."""
        return full if self.name == "gpu" else small

    def upload(self, value, guarded=False):
        """Moves NumPy arrays, and tuples of them, to the back end. Weights are packed."""
        if isinstance(value, tuple):
            return tuple(map(self.upload, value))
        if isinstance(value, packed.Weights):
            keywords = {name: self.upload(x) for name, x in value.keywords().items()}
            return tw.pack(self.upload(value.codes), value.format, **keywords)
        return self.arrays.upload(value, guarded) if isinstance(value, np.ndarray) else value

    def _upload_keywords(self, epilogue, keywords):
        outputs = ["out", *reference.stored_names(epilogue)]
        copies = {}  # so that an output which is also an operand stays one array
        for name in sorted(keywords, key=lambda name: name not in outputs):
            if id(keywords[name]) not in copies:
                copies[id(keywords[name])] = self.upload(keywords[name], guarded=name in outputs)
        return {name: copies[id(value)] for name, value in keywords.items()}

    def call(self, function, a, b, epilogue=None, /, **keywords):
        """Calls tw.matmul, tw.explain or tw.compile."""
        keywords = self._upload_keywords(epilogue, keywords)
        return function(self.upload(a), self.upload(b), epilogue, **keywords)

    def run(self, a, b, epilogue=None, /, kernels=None, **keywords):
        """The results of tw.matmul, or of compiled `kernels`, with their guard bytes checked."""
        function = (lambda a, b, _, **rest: kernels(a, b, **rest)) if kernels else tw.matmul
        results = self.call(function, a, b, epilogue, **keywords)
        return tuple(x.fetch() for x in results) if isinstance(results, tuple) else results.fetch()

    def check(self, a, b, epilogue=None, /, kernels=None, **keywords):
        """As run, with every element compared with the reference."""
        try:
            results = self.run(a, b, epilogue, kernels, **keywords)
            reference.assert_matches(
                results, a, b, epilogue, parts.expected, on_gpu=self.on_gpu, **keywords
            )
        except (AssertionError, tw.Error):
            self._describe(a, b, epilogue, keywords)
            raise
        return results

    def plan(self, a, b, epilogue=None, /, **keywords):
        return json.loads(self.call(tw.explain, a, b, epilogue, format="json", **keywords))

    def _describe(self, a, b, epilogue, keywords):
        print("epilogue:", epilogue)
        for name, x in {"a": a, "b": b[0] if isinstance(b, tuple) else b, **keywords}.items():
            if isinstance(x, np.ndarray):
                x = f"{x.dtype} {x.shape}, byte strides {x.strides}, at {x.ctypes.data % 256}"
            print(f"{name}: {x}")
        try:
            print("planned:", self.plan(a, b, epilogue, **keywords).get("schedule"))
        except (tw.Error, RuntimeError) as error:
            print("no plan:", error)

    def start_python(self, code, **settings):
        """A fresh process in which `code` finds np, tw, data, rng and a backend like this one."""
        return start_python(_PRELUDE.format(name=self.name) + textwrap.dedent(code), **settings)
