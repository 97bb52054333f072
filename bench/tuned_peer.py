"""The peer for tuned kernels: the best of cuBLASLt's heuristic candidates."""

import functools
from typing import Any

from bench import cublaslt, torch_peers
from bench.check import Reference, WrongResultError
from bench.epilogue import PLAIN, Head
from bench.gpu import Gpu
from bench.problem import Contender, NewArray, Operands, Problem


def _routes(gpu: Gpu, problem: Problem, head: Head, example: Operands) -> list[Any]:
    """Return a contender for each candidate: `head` in cuBLASLt, then eager kernels."""
    workspace = gpu.empty((cublaslt.WORKSPACE_BYTES,), "s8")
    product = cublaslt.Product(problem, head, workspace)

    def route(candidate: cublaslt.Candidate, operands: Operands, new: NewArray = gpu.empty) -> Any:
        factors = operands.b if problem.epilogue.has_acc2 else (operands.b,)
        products = {
            name: product.multiply(candidate, operands._replace(b=b), new, gpu.stream_handle)
            for name, b in zip((head.target, "acc2"), factors, strict=False)
        }
        return torch_peers.finish(problem, operands.named | products)

    try:
        return [functools.partial(route, each) for each in product.candidates(example)]
    except cublaslt.CublasLtError:  # it has nothing for this problem
        return []


def _heads(problem: Problem) -> list[Head]:
    """Return what cuBLASLt might fuse, the most first."""
    takes_addends = cublaslt.product_dtype(problem) == problem.operand_dtype
    if problem.epilogue.has_acc2 or not takes_addends:
        return [PLAIN]
    return problem.epilogue.heads()[::-1]


def best_candidate(
    gpu: Gpu, problem: Problem, reference: Reference, sets: list[Operands], record: dict[str, Any]
) -> Contender | None:
    """Check and race the candidates, and note each in `record`. Return the quickest."""

    def poisoned(shape: tuple[int, ...], dtype: str) -> Any:
        array = gpu.empty(shape, dtype)
        gpu.poison(array)
        return array

    offers = (_routes(gpu, problem, head, sets[0]) for head in _heads(problem))
    routes = next(filter(None, offers), [])
    notes: list[dict[str, Any]] = [{} for _ in routes]
    record["cublaslt_candidates"] = notes
    right = {}
    for index, route in enumerate(routes):
        try:
            reference.check(route(sets[0], poisoned), rounds_midway=True)
            right[str(index)] = route
        except (cublaslt.CublasLtError, WrongResultError) as error:
            notes[index]["error"] = str(error)
    if not right:
        return None
    times = next(gpu.race(problem, right, sets, is_heat=True))
    for name, us in times.items():
        notes[int(name)]["us"] = us
    best: Contender = right[min(times, key=times.__getitem__)]
    return best
