"""The back end's copy of the library's figures."""

import re

from support.kernels import ROOT


def test_the_operators_cost_what_the_library_says(device):
    from tilewright.torch._costs import _INSTRUCTIONS

    folder = ROOT / "src" / "expr"
    table = (folder / "ops.h").read_text()
    rows = re.findall(r'[XF]\(\w+, (\w+), (?:"(.*)"|NULL), [1-9], (\d+), (\d+),', table)
    costs = {symbol or name: (int(fast), int(precise)) for name, symbol, fast, precise in rows}
    cast = re.search(r'"cast", NULL, 1, (\d+), (\d+)', (folder / "ops.c").read_text())
    assert _INSTRUCTIONS["bf16"] == (int(cast[1]), int(cast[2]))
    assert costs["gelu"] > (1, 1)
    assert {op: _INSTRUCTIONS.get(op, (1, 1)) for op in costs} == costs
