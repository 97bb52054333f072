"""Finds a LayerNorm's variance in two passes over its row.

For a row too long for registers, Inductor updates the mean and the variance together, which takes
a division for each element. It is quicker to read the row again, from the cache.
"""

import operator

from torch.fx import Node

from tilewright.torch._nodes import append, aten, erase_unused, example, is_row_major
from tilewright.torch._private import statically_known_true

LONGEST_IN_REGISTERS = 1024
LONGEST_IN_CACHE = 16384


def split_variance(node: Node, takes_all: bool) -> bool:
    if node.target is not aten.var_mean.correction or len(node.args) != 2:
        return False
    x, dims = node.args
    rows = example(x)
    if (
        node.kwargs != {"correction": 0, "keepdim": True}
        or list(dims or ()) != [rows.ndim - 1]
        or not (rows.is_cuda or takes_all)
        or not (rows.is_floating_point() and rows.itemsize >= 4 and is_row_major(rows))
        or not statically_known_true(rows.shape[-1] > LONGEST_IN_REGISTERS)
        or not statically_known_true(rows.shape[-1] <= LONGEST_IN_CACHE)
        or any(user.target is not operator.getitem for user in node.users)
    ):
        return False
    users = list(node.users)
    with node.graph.inserting_before(node):
        mean = append(users[0], aten.mean.dim, x, dims, True)
        centred = append(users[0], aten.sub.Tensor, x, mean)
        squares = append(users[0], aten.mul.Tensor, centred, centred)
        results = append(users[0], aten.mean.dim, squares, dims, True), mean
    for user in users:
        user.replace_all_uses_with(results[user.args[1]])
        erase_unused(user)
    return True
