"""The back end's copy of the library's figures."""

import re

from support.kernels import ROOT


def test_the_operators_cost_what_the_library_says(device):
    from tilewright.torch._costs import _INSTRUCTIONS

    table = (ROOT / "src" / "expr" / "ops.c").read_text()
    rows = re.findall(r'= {"(\w+)", (?:"(.*)"|NULL), [1-9], (\d+), (\d+),', table)
    costs = {symbol or name: (int(fast), int(precise)) for name, symbol, fast, precise in rows}
    assert _INSTRUCTIONS["bf16"] == costs.pop("cast")
    assert costs["gelu"] > (1, 1)
    assert {op: _INSTRUCTIONS.get(op, (1, 1)) for op in costs} == costs
