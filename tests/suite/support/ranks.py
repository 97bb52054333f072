"""One of two local ranks: runs DTensors and split experts, beside whole tensors."""

import importlib.util
import itertools

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Partial, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.debug import CommDebugMode

import tilewright.torch as twt
from support.pytorch import Interpreter, assert_close, launches, with_gradients

RANKS = 2
M, N, K = 8, 12, 16


def mlp(x, up, up_bias, down, down_bias):
    return twt.linear(twt.linear(x, up, up_bias, "gelu"), down, down_bias)


def check_tensor_parallel_mlp(mesh, function):
    shapes = (2, M, K), (N, K), (N,), (K, N), (K,)
    placements = Replicate(), Shard(0), Shard(0), Shard(1), Replicate()
    whole = [torch.randn(shape, requires_grad=True) for shape in shapes]
    parts = [
        distribute_tensor(x.detach(), mesh, [p]) for x, p in zip(whole, placements, strict=True)
    ]
    parts = [x.requires_grad_() for x in parts]
    before = launches()
    with CommDebugMode() if function is mlp else torch.enable_grad() as communication:
        result = function(*parts)
    assert function is not mlp or communication.get_total_counts() == 0
    assert result.placements == (Partial(),)
    result = result.full_tensor()
    result.square().sum().backward()
    assert launches() == before + 6

    linear = torch.nn.functional.linear
    expected = linear(torch.nn.functional.gelu(linear(*whole[:3])), *whole[3:])
    expected.square().sum().backward()
    assert_close(
        [result, *(x.grad.full_tensor() for x in parts)], [expected, *(x.grad for x in whole)], 1e-4
    )


def check_every_placement(mesh):
    def scaled(a, b, *rest):
        eights = (x.to(torch.float8_e4m3fn) for x in (a, b))
        return twt.scaled_mm(*eights, *rest, out_dtype=torch.float32)

    for function, shapes in (
        (twt.mm, [(M, K), (K, N)]),
        (lambda a, b, c: twt.addmm(c, a, b, beta=2), [(M, K), (K, N), (M, 1)]),
        (lambda a, b, c: twt.baddbmm(c, a, b), [(2, M, K), (2, K, N), (1, N)]),
        (twt.bmm, [(2, M, K), (2, K, N)]),
        (lambda a, w: twt.linear(a, w, None, "relu"), [(M, K), (N, K)]),
        (scaled, [(M, K), (K, N), (M, 1), (1, N), (N,)]),
    ):
        whole = [torch.randn(shape) for shape in shapes]
        choices = [Replicate(), *map(Shard, range(len(shapes[0])))]
        for pair in itertools.product(choices, choices):
            if function is scaled and pair not in ALIGNED:
                continue
            placements = [*pair, *[Replicate()] * (len(whole) - 2)]
            parts = [
                distribute_tensor(x, mesh, [p]) for x, p in zip(whole, placements, strict=True)
            ]
            assert_close(function(*parts).full_tensor(), function(*whole))


def check_grouped_products(mesh):
    ends = torch.tensor([3, 7])
    for shapes in itertools.product(((M, K), (2, M, K)), ((K, N), (2, K, N))):
        whole = [torch.randn(shape, requires_grad=True) for shape in shapes]
        offsets = [ends] if 2 in map(len, shapes) else []
        expected = with_gradients(lambda *x: twt.grouped_mm(*x).square().sum(), *whole, *offsets)
        rows, columns = Shard(len(shapes[0]) - 2), Shard(len(shapes[1]) - 1)
        along_k = Shard(rows.dim + 1), Shard(columns.dim - 1)
        pairs = (rows, Replicate()), (Replicate(), columns), along_k, (Shard(0), Shard(0))
        cut = {(2, 3): 0, (3, 2): 1, (2, 2): 2}.get(tuple(map(len, shapes)))
        for index, pair in enumerate(pairs):
            parts = [
                distribute_tensor(x, mesh, [p])
                for x, p in zip((*whole, *offsets), (*pair, Replicate()), strict=False)
            ]
            with CommDebugMode() as communication:
                result = twt.grouped_mm(*parts)
            assert index in (cut, 3) or communication.get_total_counts() == 0
            loss, *gradients = with_gradients(
                lambda *_, y=result: y.full_tensor().square().sum(), *parts
            )
            assert_close([loss, *(x.full_tensor() for x in gradients)], expected, 1e-4)


# gloo cannot move fp8, so these are the placements with which the factors stay where they are.
ALIGNED = [(Shard(0), Replicate()), (Replicate(), Shard(1)), (Shard(1), Shard(0))]


def check_expert_parallelism(rank):
    """Each rank keeps half of the experts, and marks a route to another as transformers does."""
    from support.experts import TOP_K, E, H, T, model_of

    twt.register_experts()
    count = E // RANKS
    own = slice(rank * count, (rank + 1) * count)
    for name in ("Qwen3Moe", "GptOss"):
        experts = model_of(name).model.layers[0].mlp.experts
        x, (weights, choices) = torch.randn(T, H), torch.rand(T, E).topk(TOP_K)
        inputs = x.requires_grad_(), choices, weights.requires_grad_()
        experts.config._experts_implementation = "eager"
        whole = with_gradients(lambda *x, f=experts: f(*x[:3]), *inputs, *experts.parameters())

        for key, weight in list(experts.named_parameters()):
            setattr(experts, key, torch.nn.Parameter(weight.detach()[own]))
        experts.config._experts_implementation = "tilewright"
        inputs = x, torch.where(choices // count == rank, choices % count, count), weights
        part = with_gradients(lambda *x, f=experts: f(*x[:3]), *inputs, *experts.parameters())
        for shared in part[:3]:
            dist.all_reduce(shared.detach())
        assert_close(part, whole[:3] + [x[own] for x in whole[3:]], 1e-4)


def main(rank, meeting_place):
    dist.init_process_group("gloo", f"file://{meeting_place}", rank=rank, world_size=RANKS)
    torch.manual_seed(0)
    mesh = init_device_mesh("cpu", (RANKS,))
    check_tensor_parallel_mlp(mesh, mlp)
    check_tensor_parallel_mlp(mesh, torch.compile(mlp, backend=Interpreter(), fullgraph=True))
    check_every_placement(mesh)
    check_grouped_products(mesh)
    if importlib.util.find_spec("transformers"):
        check_expert_parallelism(rank)
    dist.barrier()
    dist.destroy_process_group()
    print("passed")
