"""Runs the named rewrites over a graph, and keeps the tally with which its log ends."""

from collections import Counter
from collections.abc import Callable
from typing import Any

from torch.fx import Graph, Node

from tilewright.torch._log import log
from tilewright.torch._nodes import DeclinedError

PREFIX = "rewrite."

# Says whether it has changed the graph at this node. If the node is of its kind but must stay as it
# is, it raises DeclinedError before it changes anything.
Rewrite = Callable[[Node], bool]


class Tally:
    def __init__(self) -> None:
        self._counts: Counter[tuple[str, str]] = Counter()

    def add(self, name: str, reason: object = "") -> None:
        """With no reason, it was taken."""
        self._counts[name, str(reason)] += 1

    def report(self) -> None:
        for (name, reason), count in sorted(self._counts.items()):
            log.info("%s: %d %s", name, count, f"left, because {reason}" if reason else "taken")


def apply(
    rewrites: dict[str, Rewrite], graph: Graph, options: dict[str, Any], tally: Tally
) -> None:
    for name, rewrite in rewrites.items():
        if not options.get(PREFIX + name, True):
            continue
        for node in [x for x in graph.nodes if x.op == "call_function"]:
            try:
                if node.users and rewrite(node):
                    tally.add(PREFIX + name)
            except DeclinedError as declined:
                tally.add(PREFIX + name, declined)
