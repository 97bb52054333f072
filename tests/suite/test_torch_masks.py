"""The rewrites that drop a causal mask, and the copies of K and V for each query head."""

import pytest

from support.pytorch import assert_close, torch, with_gradients
from support.rewrites import B, T, checked, either, summaries

pytest.importorskip("tilewright.torch")
F = torch.nn.functional

tally = pytest.fixture(summaries)

H, G, D = 2, 4, 16
BF16 = torch.bfloat16


# ---- Masks ----


def places(n, device):
    return torch.arange(n, device=device)


def packed(n, device):
    """As transformers builds it, to keep apart sequences whose positions start again."""
    positions = places(n, device)[None].expand(B, -1)
    sequence = (torch.diff(positions, prepend=positions[:, :1] - 1) != 1).cumsum(-1)
    entry, row = places(B, device)[:, None, None, None], places(n, device)[None, None, :, None]
    column = places(n, device)[None, None, None, :]
    return (
        row.new_ones((), dtype=torch.bool)
        & (column <= row)
        & (sequence[entry, row] == sequence[entry, column])
    )


def ones(n, device):
    return torch.ones(n, n, dtype=torch.bool, device=device)


def changed_through_a_view(n, device):
    mask = ones(n, device).tril()
    mask[0].fill_(True)
    return mask


CAUSAL = {
    "packed": packed,
    "tril": lambda *size: ones(*size).tril(),
    "not-triu": lambda *size: ~ones(*size).triu(1),
    "shifted": lambda *size: places(*size)[:, None] + 8 > places(*size) + 7,
}
NOT_CAUSAL = {
    "one-more": lambda *size: ones(*size).tril(1),
    "mirrored": lambda *size: ones(*size).triu(),
    "window": lambda *size: ones(*size).tril() & (places(*size) > places(*size)[:, None] - 4),
    "added": lambda *size: ones(*size).tril().float(),
    "twice": lambda *size: (
        places(*size)[:, None].add(places(*size)[:, None], alpha=2)
        >= places(*size) + places(*size)[:, None]
    ),
    "wrapped": lambda *size: places(*size)[places(*size) - 1][:, None] + 1 >= places(*size),
    "changed": changed_through_a_view,
}


@either
@pytest.mark.parametrize("name", [*CAUSAL, *NOT_CAUSAL])
def test_only_a_causal_mask_is_dropped(randn, tally, name, dynamic):
    def attend(q, k, v):
        mask = (CAUSAL | NOT_CAUSAL)[name](q.shape[2], q.device)
        return F.scaled_dot_product_attention(q, k, v, mask, scale=0.3)

    checked(
        attend, *(randn(B, H, T, D, grad=True) for _ in range(3)), dynamic=dynamic, tolerance=1e-3
    )
    assert (tally("causal_masks") == "1 taken") == (name in CAUSAL)


def test_a_mask_that_is_an_input_or_is_changed_in_inference_stays(randn, tally):
    q = randn(B, H, T, D)
    checked(F.scaled_dot_product_attention, q, q * 2, q * 3, ones(T, q.device).tril())
    assert "depends on data" in tally("causal_masks")
    for mask, outcome in ((changed_through_a_view, "left"), (packed, "taken")):
        with torch.inference_mode():
            checked(
                lambda x, mask=mask: F.scaled_dot_product_attention(x, x, x, mask(T, x.device)), q
            )
        assert outcome in tally("causal_masks")


# ---- Heads ----


def repeated(x):
    batch, heads, length, depth = x.shape
    return x[:, :, None].expand(batch, heads, G, length, depth).reshape(batch, -1, length, depth)


@either
@pytest.mark.parametrize("queries", [1, T])
def test_heads_are_shared_with_no_copy(randn, tally, queries, dynamic):
    def attend(q, k, v, seen):
        mask = seen if queries == 1 else packed(q.shape[1], q.device)
        result = F.scaled_dot_product_attention(q.transpose(1, 2), repeated(k), repeated(v), mask)
        return result.transpose(1, 2).flatten(2)

    q, k, v = (
        randn(*x, dtype=BF16, grad=True) for x in [(B, queries, H * G, D), *[(B, H, T, D)] * 2]
    )
    checked(attend, q, k, v, randn(B, 1, 1, T) > -1, dynamic=dynamic, tolerance=4e-2)
    assert tally("shared_heads") == "1 taken"


@pytest.mark.real_gpu
@pytest.mark.parametrize("has_cudnn", [False, True])
@pytest.mark.parametrize("queries", [1, 64])
@pytest.mark.parametrize("dtype", [BF16, torch.float32])
def test_masked_heads_keep_a_fused_kernel(randn, has_cudnn, queries, dtype):
    from torch._inductor.utils import run_and_get_code
    from torch.nn.attention import SDPBackend, sdpa_kernel

    def attend(q, k, v, seen):
        return F.scaled_dot_product_attention(q, repeated(k), repeated(v), seen)

    shapes = [(B, H * G, queries, 64), *[(B, H, 128, 64)] * 2]
    arguments = [randn(*x, dtype=dtype, grad=queries > 1) for x in shapes]
    arguments.append(randn(B, 1, queries, 128) > -1)
    kinds = [SDPBackend.EFFICIENT_ATTENTION, SDPBackend.FLASH_ATTENTION, SDPBackend.MATH]
    fast = torch.compile(attend, backend="tilewright", fullgraph=True)
    with sdpa_kernel(kinds + [SDPBackend.CUDNN_ATTENTION] * has_cudnn):
        results, codes = run_and_get_code(with_gradients, fast, *arguments)
    assert "torch.ops.aten._scaled_dot_product_" in codes[0]
    assert_close(results, with_gradients(attend, *arguments), 4e-2)


def test_heads_that_are_not_plain_copies_stay(randn, tally):
    def changed(q, k, v):
        k = k * 1
        keys, values = repeated(k), repeated(v)
        k.add_(1).square_()
        return F.scaled_dot_product_attention(q, keys, values)

    def tiled(q, k, v):
        k, v = (x[:, None].expand(B, G, H, T, D).reshape(B, -1, T, D) for x in (k, v))
        return F.scaled_dot_product_attention(q, k, v)

    for function in (changed, tiled):
        checked(
            function, randn(B, H * G, 1, D), randn(B, H, T, D), randn(B, H, T, D), tolerance=1e-3
        )
        assert "taken" not in tally("shared_heads")


def test_a_mask_for_each_head_keeps_its_meaning(randn):
    def attend(q, k, v, mask):
        return F.scaled_dot_product_attention(q, repeated(k), repeated(v), mask)

    arguments = randn(B, H * G, 1, D), randn(B, H, T, D), randn(B, H, T, D), randn(H * G, 1, T)
    checked(attend, *arguments, tolerance=1e-3)
