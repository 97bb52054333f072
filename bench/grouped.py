"""Rows with groups: one grouped product, or a layer of experts, beside PyTorch's.

The routing is drawn once and given to every contender, so no row times a sort.
"""

import dataclasses
import functools
import json
from collections.abc import Iterator
from typing import Any

import torch

import tilewright as tw
from bench import torch_peers
from bench.check import Reference, sum_error
from bench.problem import Contender, Machine, NewArray, Operands, Problem
from bench.shapes import ITEM_BYTES, GroupedRow

ZIPF_EXPONENT = 0.7
# Of the size of a token's result. Roundings stay within it, and a lost block of K does not.
LAYER_ERROR = 2.0**-5
STAGES = ("up", "down")


def draw_choices(row: GroupedRow, top_k: int) -> Any:
    """Return `top_k` different groups for each token, the same ones in every run."""
    if row.balance == "even":
        return (torch.arange(row.m) % row.groups).view(-1, top_k)
    generator = torch.Generator().manual_seed(0)
    ranks = 1.0 + torch.randperm(row.groups, generator=generator)
    odds = ranks ** -(ZIPF_EXPONENT if row.balance == "skewed" else 0)
    return torch.multinomial(odds.expand(row.m // top_k, -1), top_k, generator=generator)


class GroupedProblem(Problem):
    """Its operands are PyTorch's tensors on any machine, since its peers are PyTorch's."""

    row: GroupedRow

    def __init__(self, row: GroupedRow, options: dict[str, Any]) -> None:
        super().__init__(row, options)
        groups = draw_choices(row, row.top_k or 1).flatten()
        self.slots = groups.argsort(stable=True)
        self.sizes = groups.bincount(minlength=row.groups)
        self._count_work()

    def _count_work(self) -> None:
        # Every group's gradient is written, but an empty group's weights are not read.
        row = self.row
        matrices = row.groups if row.layout == "tn" else int(self.sizes.count_nonzero())
        self.bytes = (matrices * row.n * row.k + row.m * (row.n + row.k)) * ITEM_BYTES[self.dtype]

    def _tensor(self, new: NewArray, *shape: int) -> Any:
        return torch_peers.as_tensor(new(shape, self.dtype))

    def _ends(self, like: Any) -> Any:
        return self.sizes.cumsum(0).to(like.device, torch.int32)

    def _spans(self) -> Iterator[slice]:
        for size, end in zip(self.sizes.tolist(), self.sizes.cumsum(0).tolist(), strict=True):
            yield slice(end - size, end)

    def _exact_rows(self, a: Any, b: Any) -> Any:
        return torch.cat([a[span].double() @ b[g].double() for g, span in enumerate(self._spans())])

    def operands(self, new: NewArray) -> Operands:
        row = self.row
        x = self._tensor(new, row.m, row.k)
        if row.layout == "tn":
            a, b = self._tensor(new, row.m, row.n).T, x
        elif row.layout == "nt":
            a, b = x, self._tensor(new, row.groups, row.n, row.k).mT
        else:
            a, b = x, self._tensor(new, row.groups, row.k, row.n)
        return Operands(a, b, {"offsets": self._ends(x)})

    def exact(self, operands: Operands) -> tuple[Any, Any]:
        """Return the result in f64, and how far from it a right one may be."""
        a, b, _ = operands
        if self.row.layout != "tn":
            return self._exact_rows(a, b), sum_error(self)
        longest = Problem(dataclasses.replace(self.row, k=int(self.sizes.max())), self.options)
        products = [a[:, span].double() @ b[span].double() for span in self._spans()]
        return torch.stack(products), sum_error(longest)

    def peers(self) -> dict[str, Contender]:
        return {"_grouped_mm": lambda x: torch._grouped_mm(x.a, x.b, x.named["offsets"])}


def _gated_products(x: Any, up: Any, down: Any, ends: Any, tokens: Any) -> Any:
    gate, value = torch._grouped_mm(x[tokens], up, ends).chunk(2, 1)
    return torch._grouped_mm(torch.nn.functional.silu(gate) * value, down, ends)


def _sum_by_token(terms: Any) -> Any:
    """Compiled, these additions are four times as quick as a reduction."""
    return functools.reduce(torch.add, terms.float().unbind(1)).bfloat16()


def _layer_that_reads_back(x: Any, up: Any, named: dict[str, Any]) -> Any:
    y = _gated_products(x, up, named["down"], named["offsets"], named["tokens"])
    return _sum_by_token((y * named["p"][:, None])[named["places"]])


def _layer_that_adds(x: Any, up: Any, named: dict[str, Any]) -> Any:
    y = _gated_products(x, up, named["down"], named["offsets"], named["tokens"])
    terms = (y * named["p"][:, None]).to(x.dtype)
    return torch.zeros_like(x).index_add(0, named["tokens"], terms)


class LayerProblem(GroupedProblem):
    """Two products and a sum. A schedule that starts with "up:" or "down:" is for that product."""

    def _count_work(self) -> None:
        row = self.row
        weights = 3 * int(self.sizes.count_nonzero()) * row.n * row.k
        self.flops *= 3
        self.bytes = (weights + 2 * row.m // row.top_k * row.k) * ITEM_BYTES[self.dtype]

    def operands(self, new: NewArray) -> Operands:
        row = self.row
        x = self._tensor(new, row.m // row.top_k, row.k)
        slots = self.slots.to(x.device)
        named = {
            "down": self._tensor(new, row.groups, row.k, row.n).mT,
            "p": torch_peers.as_tensor(new((row.m,), "f32")),
            "offsets": self._ends(x),
            "tokens": slots // row.top_k,
            "slots": slots,
            "places": slots.argsort().view(-1, row.top_k),
        }
        return Operands(x, self._tensor(new, row.groups, 2 * row.n, row.k).mT, named)

    def _stages(
        self, function: Any, operands: Operands, poisons: bool = False, **options: Any
    ) -> tuple[list[Any], Any]:
        """Call tw.matmul or tw.explain for each product. Return their answers, and the terms."""
        x, weights, named = operands
        row = self.row
        h, terms = x.new_empty(row.m, row.n), x.new_empty(row.m, row.k)
        for buffer in (h, terms) if poisons else ():
            buffer.fill_(torch.nan)
        options = self.options | options | {"offsets": named["offsets"]}
        only, _, schedule = options.pop("schedule", "").rpartition(":")
        if only not in ("", *STAGES):
            raise tw.ArgumentValueError(
                f"a schedule may start with 'up:' or 'down:', not with '{only}:'"
            )
        up, down = (
            options | {"schedule": schedule} if schedule and only in ("", stage) else options
            for stage in STAGES
        )
        halves = weights[..., : row.n], weights[..., row.n :]
        scatter = {"p": named["p"], "out_rows": named["slots"]}
        answers = [
            function(x, halves, "silu(acc) * acc2", out=h, rows=named["tokens"], **up),
            function(h, named["down"], "acc * p[m]", out=terms, **scatter, **down),
        ]
        return answers, terms.view(-1, row.top_k, row.k)

    def plan(self, operands: Operands) -> dict[str, Any]:
        """The candidates alternate between the products, and each leaves the other as planned."""
        texts, _ = self._stages(tw.explain, operands, format="json")
        plans = dict(zip(STAGES, map(json.loads, texts), strict=True))
        both = sum(plan.get("predicted_us", 0) for plan in plans.values())
        ranked = [
            (rank, f"{stage}:{x['schedule']}", both - plan["predicted_us"] + x["predicted_us"])
            for stage, plan in plans.items()
            for rank, x in enumerate(plan.get("candidates", [])[1:])
        ]
        return {
            "schedule": " ".join(
                f"{k}:{x['schedule']}" for k, x in plans.items() if "schedule" in x
            ),
            "candidates": [
                {"schedule": text, "predicted_us": us} for _, text, us in sorted(ranked)
            ],
        }

    def cubins(self, operands: Operands, **options: Any) -> list[bytes]:
        return self._stages(tw.explain, operands, format="cubin", **options)[0]

    def contender(self, **options: Any) -> Any:
        """The sum is compiled, as it is in a compiled model and in the peers."""
        total = torch.compile(_sum_by_token, fullgraph=True, dynamic=False)

        def call(operands: Operands, out: Any = None) -> Any:
            # Only the check gives `out`. Recycled memory might hold another contender's results.
            result = total(self._stages(tw.matmul, operands, out is not None, **options)[1])
            return result if out is None else out.copy_(result)

        return call

    def exact(self, operands: Operands) -> tuple[Any, Any]:
        x, weights, named = operands
        gate, value = self._exact_rows(x[named["tokens"]], weights).chunk(2, 1)
        terms = self._exact_rows(torch.nn.functional.silu(gate) * value, named["down"])
        result = (terms * named["p"][:, None])[named["places"]].sum(1)
        return result, LAYER_ERROR * result.square().mean(1, keepdim=True).sqrt()

    def peers(self) -> dict[str, Contender]:
        def compiled(layer: Any) -> Contender:
            function = torch.compile(layer, fullgraph=True, dynamic=False)
            return lambda operands: function(*operands)

        # Otherwise a long file would pass the limit on recompiling.
        torch.compiler.reset()
        return {
            "read back": compiled(_layer_that_reads_back),
            "index_add": compiled(_layer_that_adds),
        }


class GroupedReference(Reference):
    def __init__(self, machine: Machine, problem: GroupedProblem, operands: Operands) -> None:
        self._machine = machine
        self._problem = problem
        value, slack = problem.exact(operands)
        self._values, self._slack = [value], [slack]
