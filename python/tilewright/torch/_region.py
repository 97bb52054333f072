"""Finds the pointwise operations that follow a product, and the ways to fuse some of them."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch.fx import Node

from tilewright.torch import _pointwise, _tails
from tilewright.torch._calls import DTYPE_NAMES
from tilewright.torch._nodes import (
    RESHAPES,
    RESHAPES_TO,
    DeclinedError,
    aten,
    example,
    is_pointwise,
    is_row_major,
    same_size,
    same_sizes,
    widens,
)
from tilewright.torch._private import config, mutates
from tilewright.torch._products import Product
from tilewright.torch._repeats import is_pinned, reads_pinned
from tilewright.torch._values import Builder, Operand, Value, operands_of, reachable

# These keep the pass linear in the size of the graph, and the text within the language's limits.
WINDOW = 512
MOST_NODES = 64
# Each output and each operand takes shared memory from the main loop.
MOST_OUTPUTS = 4
MOST_OPERANDS = 8
# A folded norm marks two of its steps: one for the product before it, and one for those after.
SCALES_ROWS = "tilewright_scales_rows"
SUMS_ROWS = "tilewright_sums_rows"


class Cut(NamedTuple):
    """Members that one call can compute."""

    nodes: frozenset[Node]
    outputs: dict[Node, Value]  # those that something else reads; the main result comes first
    operands: list[Operand]
    anchor: Node  # the call goes right after this


def window_from(node: Node) -> dict[Node, int]:
    """The positions of the nodes that a product may move past. A mutation is a wall."""
    positions: dict[Node, int] = {}
    while node.op != "output" and len(positions) < WINDOW and not mutates(node):
        positions[node] = len(positions)
        node = node.next
    return positions


def _axes(shape: Sequence[Any], within: Sequence[Any], whole: Sequence[Any]) -> list[bool]:
    """Along which axes of the product, shaped `whole` and viewed as `within`, an operand varies."""
    if same_size(math.prod(shape), math.prod(whole)):
        return [True] * len(whole)
    if same_size(math.prod(shape), 1):
        return [False] * len(whole)
    padded = [1] * (len(within) - len(shape)) + list(shape)
    pairs = list(zip(padded, within, strict=True))
    varies = []
    for extent in reversed(whole):
        own = covered = 1
        while pairs and not same_size(covered, extent):
            size, full = pairs.pop()
            own, covered = own * size, covered * full
        if not same_size(covered, extent) or not (same_size(own, 1) or same_size(own, extent)):
            raise DeclinedError("an operand repeats along only part of an axis of the product")
        varies.append(not same_size(own, 1))
    return varies[::-1]


class Region:
    """Members hold one element for each of the product's, in its row-major order, and depend on it.

    Feeders are pointwise operations on other tensors, which the epilogue computes as well.
    """

    def __init__(self, products: Sequence[Product], positions: dict[Node, int]) -> None:
        self.products = products
        self.seeds = frozenset(product.node for product in products)
        self.result = example(products[0].node)
        self.members: dict[Node, Value] = {}
        self.shapes: dict[Node, list[Any] | None] = {}  # as reshape takes it; None if the product's
        self.refusals: dict[Node, str] = {}
        self.feeders: set[Node] = set()
        self._positions = positions
        self._build = Builder(self.result.dtype)
        self._is_pinned = any(map(is_pinned, self.seeds))
        self._fed: dict[tuple[Node, Node], Value] = {}
        self._ancestors: dict[Node, frozenset[Node]] = {}

        candidates = self._sweep()
        if not self._is_pinned:
            self._gather_feeders(candidates)
        for product, acc in zip(products, ("acc", "acc2"), strict=False):
            self._add_product(product, acc)
        for node in candidates:
            if node not in self.seeds and all(
                x in self.members for x in node.all_input_nodes if x in candidates
            ):
                self._try_to_add(node)

    # ---- Membership ----

    def _check_member(self, node: Node, inside: Sequence[Node]) -> None:
        if node.target in RESHAPES:
            is_static = all(isinstance(size, int) for size in example(node).shape)
            if not is_static and node.target not in RESHAPES_TO:
                raise DeclinedError("its shape is dynamic")
        elif node.target not in _pointwise.RULES:
            raise DeclinedError("the language lacks it" if is_pointwise(node) else "")
        elif self._is_pinned or is_pinned(node):
            raise DeclinedError("a value that is computed twice must keep its bits")
        elif self.products[0].ragged == "n":
            raise DeclinedError("the product's groups are columns")
        elif config.emulate_precision_casts:
            raise DeclinedError("emulate_precision_casts asks for a rounding after each operation")
        elif not all(same_sizes(example(node).shape, example(x).shape) for x in inside):
            raise DeclinedError("it broadcasts the product")
        if not is_row_major(example(node)):
            raise DeclinedError("its result is not row-major")
        if node.meta.get("custom") != self.products[0].node.meta.get("custom"):
            raise DeclinedError("it is annotated differently, as for another stream")

    def _sweep(self) -> dict[Node, None]:
        candidates: dict[Node, None] = {}
        dependents: set[Node] = set()
        for node in self._positions:
            inside = [x for x in node.all_input_nodes if x in dependents]
            if node in self.seeds and inside:
                raise DeclinedError("one product needs the other")
            if node in self.seeds:
                candidates[node] = None
            elif not inside:
                continue
            elif len(candidates) < MOST_NODES and all(x in candidates for x in inside):
                try:
                    self._check_member(node, inside)
                    candidates[node] = None
                except DeclinedError as declined:
                    self.refusals[node] = str(declined)
            dependents.add(node)
        return candidates

    def _gather_feeders(self, candidates: dict[Node, None]) -> None:
        """Take what nothing else reads, or Inductor would run a kernel only to store it for us."""
        factors = {x for product in self.products for x in (product.a, product.b, *product.update)}
        waiting = [x for node in candidates for x in node.all_input_nodes]
        while waiting and len(self.feeders) < MOST_NODES:
            node = waiting.pop()
            if node in candidates or node in self.feeders or node in factors:
                continue
            if is_pinned(node) or reads_pinned(node):
                continue
            is_free = node.target in (aten.expand.default, *_pointwise.CONSTANTS) or widens(node)
            is_known = node.target in _pointwise.RULES or node.target in RESHAPES
            is_private = all(user in candidates or user in self.feeders for user in node.users)
            if is_free or (is_known and is_private and not config.emulate_precision_casts):
                self.feeders.add(node)
                waiting += node.all_input_nodes

    # ---- Translation ----

    def _operand(self, node: Node, reader: Node) -> Value:
        tensor = example(node)
        if tensor.dtype not in (*DTYPE_NAMES, torch.bool) or tensor.device != self.result.device:
            raise DeclinedError(f"the operand {node} is {tensor.dtype} on {tensor.device}")
        axes = _axes(tensor.shape, example(reader).shape, self.result.shape)
        return self._build.operand(Operand(node, *[False, *axes][-3:]))

    def _translate(self, node: Node, reader: Node) -> Value:
        """`reader` is a node of the product's size, to whose shape this one broadcasts."""
        is_whole = same_size(example(node).numel(), self.result.numel())
        reader = node if is_whole else reader
        if node.target is aten.expand.default or (node.target in RESHAPES and is_whole):
            return self._value(node.args[0], reader)
        if node.target in RESHAPES:
            return self._operand(node, reader)
        _pointwise.check_dtype(node, self._build.arithmetic)
        return _pointwise.translate(self._build, node, lambda x: self._value(x, reader))

    def _value(self, node: Node, reader: Node) -> Value:
        if node in self.members:
            return self.members[node]
        if node not in self.feeders:
            return self._operand(node, reader)
        if (node, reader) not in self._fed:
            try:
                self._fed[node, reader] = self._translate(node, reader)
            except DeclinedError:
                self._fed[node, reader] = self._operand(node, reader)
        return self._fed[node, reader]

    def _add_product(self, product: Product, acc: str) -> None:
        node = product.node
        value = product.value(self._build, self._build(acc), lambda x: self._value(x, node))
        if self.result.dtype.itemsize == 1:
            value = self._build.cast(self.result.dtype, value)
        self.members[node] = value
        self.shapes[node] = None
        self._ancestors[node] = frozenset([node])

    def _try_to_add(self, node: Node) -> None:
        inside = [x for x in node.all_input_nodes if x in self.members]
        try:
            self.members[node] = self._translate(node, node)
        except DeclinedError as declined:
            self.refusals[node] = str(declined)
            return
        if node.target in RESHAPES:
            shape = node.args[1] if node.target in RESHAPES_TO else example(node).shape
            self.shapes[node] = list(shape)
        else:
            self.shapes[node] = self.shapes[inside[0]]
        self._ancestors[node] = frozenset([node]).union(*(self._ancestors[x] for x in inside))

    # ---- Cuts ----

    def outside_users(self, node: Node, nodes: frozenset[Node]) -> Iterator[Node]:
        """The users of a member, or of its reshapes, that are not among `nodes`."""
        for user in node.users:
            if user.target in RESHAPES and user in self.members:
                yield from self.outside_users(user, nodes)
            elif user not in nodes:
                yield user

    def row_sums(self, node: Node) -> Node | None:
        """The node that a call can store in a member's place, if the member is only summed."""
        total, *others = [*node.users] or [node]
        if others or SUMS_ROWS not in total.meta or self.products[0].offsets:
            return None
        is_row = same_sizes(example(node).shape[-1:], self.result.shape[1:])
        return total if is_row and example(total).dtype == self._build.arithmetic else None

    def members_before(self, anchor: Node) -> list[Node]:
        return [x for x in self.members if self._positions[x] <= self._positions[anchor]]

    def joins_products(self, cut: Cut) -> bool:
        return any(self.seeds <= self._ancestors[node] for node in cut.nodes)

    def _outputs(self, stored: Sequence[Node]) -> dict[Node, Value]:
        """Whatever reads a stored value must get the same bits, inside the call and outside it."""
        # A widened tensor may hold only what the narrow one could.
        rounded = [node.args[0] if widens(node) else node for node in stored]
        dtypes = {self.members[node]: example(node).dtype for node in rounded}
        values = self._build.with_roundings(dtypes, [self.members[node] for node in stored])
        read = {argument for value in reachable(values) for argument in value.args}
        # The store itself rounds.
        return {
            node: x.args[0] if x.op == DTYPE_NAMES[example(node).dtype] and x not in read else x
            for node, x in zip(stored, values, strict=True)
        }

    def cut(self, nodes: frozenset[Node]) -> Cut | None:
        """None if one call cannot compute just these members."""
        users = {
            x: list(self.outside_users(x, nodes)) for x in reversed(self.members) if x in nodes
        }
        stored = [x for x in users if users[x] and x.target not in RESHAPES]
        stored.sort(key=lambda node: self.row_sums(node) is not None)
        if not 0 < len(stored) <= MOST_OUTPUTS or self.row_sums(stored[0]):
            return None
        if any(example(node).dtype == torch.bool for node in stored):
            return None
        # Only a call with no arithmetic keeps all 32 bits of an integer sum.
        if nodes != self.seeds and any(example(node).dtype == torch.int32 for node in stored):
            return None
        # An epilogue stores only dense rows, and a grouped product's own may be padded.
        if nodes != self.seeds and not all(is_row_major(example(node)) for node in stored):
            return None
        outputs = self._outputs(stored)
        product = self.products[0]
        if product.ragged == "m" and not _tails.may_be_zero(outputs.values(), product.is_ours):
            return None
        operands = operands_of(outputs.values())
        needed = [self.products[0].node, *(product.b for product in self.products)]
        needed += [scale.node for product in self.products for scale in product.blocks]
        needed += [operand.node for operand in operands]
        needed += [x for node in stored for x in self.shapes[node] or () if isinstance(x, Node)]
        anchor = max(needed, key=lambda node: self._positions.get(node, -1))
        # Other nodes keep their order, which collectives rely on.
        first_use = min(self._positions.get(x, WINDOW) for node in stored for x in users[node])
        if len(operands) > MOST_OPERANDS or first_use <= self._positions[anchor]:
            return None
        return Cut(nodes, outputs, operands, anchor)

    def cuts(self) -> Iterator[Cut]:
        """For each member, all that it needs, and all that comes before it other than masks."""
        earlier = self.seeds
        choices = {earlier: None}
        for node in self.members:
            if node.target not in RESHAPES and example(node).dtype != torch.bool:
                earlier |= self._ancestors[node]
                choices |= {self.seeds | self._ancestors[node]: None, earlier: None}
        return (cut for cut in map(self.cut, choices) if cut is not None)
