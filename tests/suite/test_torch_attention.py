"""Masks whose strides would keep attention out of PyTorch's fused kernels."""

import pytest

from support.pytorch import assert_close, torch, with_gradients

F = torch.nn.functional

B, H, T, D = 2, 4, 64, 64


def by_keyword(q, k, v, mask):
    return F.scaled_dot_product_attention(q, k, v, attn_mask=mask)


def by_position(q, k, v, mask):
    return F.scaled_dot_product_attention(q, k, v, mask)


def checkpointed(*arguments):
    return torch.utils.checkpoint.checkpoint(by_keyword, *arguments, use_reentrant=False)


def copies(function, mask):
    """How many the pass adds to Dynamo's graph."""
    from tilewright.torch._attention import make_masks_contiguous

    codes = []

    def backend(module, _inputs):
        make_masks_contiguous(module)
        codes.extend(each.code for each in module.modules())
        return module

    q = torch.ones(B, H, T, D, device=mask.device if mask is not None else "meta")
    torch.compile(function, backend=backend, fullgraph=True, dynamic=False)(q, q, q, mask)
    return "".join(codes).count(".contiguous()")


@pytest.mark.parametrize("function", [by_keyword, by_position, checkpointed])
def test_only_masks_with_scattered_rows_are_copied(function):
    column = torch.ones(T, 1, dtype=torch.bool, device="meta")
    square = column.repeat(1, T)
    assert copies(function, column.expand(B, 1, T, T)) == 1
    assert copies(function, square.T) == 1
    assert copies(function, square.expand(B, 1, T, T)) == 0
    assert copies(function, column) == 0
    assert copies(function, None) == 0
    assert copies(function, torch.ones(T, T, dtype=torch.bool, device="cpu").T) == 0


@pytest.mark.real_gpu
@pytest.mark.parametrize("grad", [False, True])
def test_a_broadcast_mask_gets_a_fused_kernel(randn, grad):
    from torch._inductor.utils import run_and_get_code

    def function(q, k, v, rows):
        return by_keyword(q, k, v, rows.expand(B, 1, T, T))

    # Some rows attend to nothing, and must still come out as zeros.
    arguments = [randn(B, H, T, D, dtype=torch.bfloat16, grad=grad) for _ in range(3)]
    arguments.append(randn(T, 1) > -1)
    fast = torch.compile(function, backend="tilewright", fullgraph=True)
    results, codes = run_and_get_code(with_gradients, fast, *arguments)
    assert "torch.ops.aten._scaled_dot_product_" in codes[0]
    assert_close(results, with_gradients(function, *arguments), 4e-2)
