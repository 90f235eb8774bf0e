"""One traced step, as a graph of PyTorch's operators."""

import enum
import itertools
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import torch


class UnsupportedError(Exception):
    """Says why a step runs as the plain loop."""


class Role(enum.IntEnum):
    """What a value depends on. An operator's result has the highest role of its arguments."""

    FIXED = 0  # It is the same at every step.
    STREAM = 1  # It depends on x or on chance, so it can be computed for all steps at once.
    STATE = 2
    GRADIENT = 3  # It is part of a custom backward.


_serial_numbers = itertools.count()


@dataclass(eq=False)
class Node:
    op: Callable[..., Any] | None  # None for what the step is given.
    args: tuple[Any, ...]
    shape: tuple[int, ...]
    dtype: torch.dtype
    role: Role
    needs_gradient: bool = False
    kwargs: dict[str, Any] = field(default_factory=dict)
    name: str = ""  # Of the operator, without its overload.
    place: str = ""  # The user's line.
    # Arguments always come before their results in this order.
    serial: int = field(default_factory=lambda: next(_serial_numbers))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def sources(self) -> list["Node"]:
        flat = [*self.args, *self.kwargs.values()]
        flat += [item for group in flat if isinstance(group, (list, tuple)) for item in group]
        return [item for item in flat if isinstance(item, Node)]

    def refusal(self, why: str) -> UnsupportedError:
        return UnsupportedError(f"{self.name} {why}{f' ({self.place})' if self.place else ''}")


@dataclass(frozen=True)
class CustomGradient:
    """The first argument of a node named "custom". The others are its value and then its inputs."""

    upstream: Node
    gradients: tuple[Node | None, ...]  # One for each input.


@dataclass
class Step:
    captured: dict[int, Node]  # By their place among the arguments of Dynamo's graph.
    states: list[Node]
    xs: list[Node]
    new_states: list[Node]
    ys: list[Node]


def ancestors(nodes: Iterable[Node], stops: Callable[[Node], bool] = lambda _: False) -> list[Node]:
    """The nodes and all that they are computed from, in order, up to where `stops` holds."""
    found, waiting = set(), list(nodes)
    while waiting:
        node = waiting.pop()
        if node in found:
            continue
        found.add(node)
        if not stops(node):
            waiting += node.sources
    return sorted(found, key=lambda node: node.serial)


def batch_axis(shape: Iterable[int], batch: int) -> int | None:
    return next((axis for axis, size in enumerate(shape) if size == batch), None)
