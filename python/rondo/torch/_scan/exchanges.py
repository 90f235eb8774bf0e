"""Lowers the operators through which units talk to each other: products and reductions."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from rondo.torch._scan import places as at
from rondo.torch._scan.graph import Node, Role, UnsupportedError
from rondo.torch._scan.outer import taken
from rondo.torch._scan.places import Integers, IrregularError, MixedError, Places
from rondo.torch._scan.values import Groups, Part, Value, Values, total_of

PRODUCTS = ("mm", "bmm", "addmm", "baddbmm")
REDUCTIONS = ("sum", "mean", "var", "amax", "amin")
# A reduction of up to this many vectors, such as one over four gates, adds them unit by unit first.
_MOST_TERMS = 16


@dataclass(frozen=True)
class Choices:
    """What only a first lowering of the whole step can tell."""

    # Whether the kernels project this x to this many units. They take one such pair.
    projects: Callable[[Part, int], bool] = lambda _x, _units: True
    # Sums over groups of units become products with ones, where the groups cannot run as heads.
    multiplies_groups: bool = False


def _grouped(starts: Places) -> tuple[Places, Groups]:
    """The distinct places, in the order of their first units, and which one each unit has."""
    _, firsts, of_unit = np.unique(starts.first, return_index=True, return_inverse=True)
    order = np.argsort(firsts)
    distinct = starts[firsts[order]]
    of_unit = np.argsort(order)[of_unit]
    if (distinct.stride[of_unit] != starts.stride).any():
        raise IrregularError
    return distinct, Groups(len(order), of_unit)


class Exchanges:
    def __init__(
        self, values: Values, value_of: Callable[[Node, Places], Value], choices: Choices
    ) -> None:
        self._values, self._value_of, self._choices = values, value_of, choices

    def split(self, node: Node, places: Places) -> list[tuple[Places, Value]]:
        try:
            return [(places, self._value_of(node, places))]
        except MixedError as mixed:
            parts = [places[mixed.labels == label] for label in np.unique(mixed.labels)]
        return [piece for part in parts for piece in self.split(node, part)]

    def _runs(self, node: Node, starts: Places, offsets: Integers) -> Iterator[tuple[Any, Value]]:
        """The values of `offsets` from each start, in runs of offsets that have one source."""
        first = (starts.first[:, None] + offsets).ravel()
        places = Places(first, np.repeat(starts.stride, len(offsets)), starts.count)
        try:
            value = self._value_of(node, places)
        except MixedError as mixed:
            labels = mixed.labels.reshape(len(starts), -1)
        else:
            yield offsets, value
            return
        edges = np.flatnonzero((labels[:, 1:] != labels[:, :-1]).any(0)) + 1
        if not 0 < len(edges) < _MOST_TERMS:
            raise node.refusal("interleaves several tensors before a product or a sum")
        for run in np.split(offsets, edges):
            yield from self._runs(node, starts, run)

    def if_it_projects(self, lower: Callable[[], Value]) -> Value | None:
        try:
            value = lower()
        except (UnsupportedError, IrregularError, MixedError):
            return None
        waiting = [value]
        while waiting and waiting[-1].op != "projected":
            waiting += waiting.pop().operands
        return value if waiting else None

    def product(self, node: Node, places: Places, operand: Callable[[Any, Any], Any]) -> Value:
        left, right = node.args[-2:]
        if Role.FIXED not in (left.role, right.role):
            raise node.refusal("has no factor that is the same at every step")
        coordinates = places.coordinates(node.shape)

        def side(factor: Node, depth_axis: int) -> tuple[Node, Places, int]:
            start = coordinates.copy()
            start[:, depth_axis] = 0
            pitch = int(at.strides_of(factor.shape)[depth_axis])
            return factor, places.moved(start, factor.shape), pitch

        sides = side(left, -1), side(right, -2)
        (data, starts, pitch), (weights, rows, weights_pitch) = (
            sides if right.role is Role.FIXED else sides[::-1]
        )
        depth = left.shape[-1]
        for column in (0, depth - 1):
            shifted = Places(rows.first + column * weights_pitch, rows.stride, rows.count)
            if at.innermost(weights, shifted)[1].stride.any():
                raise node.refusal("mixes sequences, or has a matrix for each of them")
        distinct, groups = _grouped(starts)
        terms = []
        for offsets, value in self._runs(data, distinct, np.arange(depth) * pitch):
            first = rows.first + offsets[0] // pitch * weights_pitch
            stride = np.full_like(first, weights_pitch if len(offsets) > 1 else 0)
            gate = Part(*at.innermost(weights, Places(first, stride, len(offsets))))
            terms.append(self._multiplied(value, gate, groups))
        result = total_of(terms) * operand("alpha", node.kwargs.get("alpha", 1))
        if len(node.args) == 2 or node.kwargs.get("beta") == 0:
            return result
        return result + operand(0, node.args[0]) * operand("beta", node.kwargs.get("beta", 1))

    def _multiplied(self, value: Value, gate: Part, groups: Groups) -> Value:
        units = len(gate.places)
        if value.op != "outer":
            return self._values.make("product", units, (value,), part=gate, groups=groups)
        x = value.part
        assert x is not None
        if groups.count == 1 and x.node.role is Role.STREAM and self._choices.projects(x, units):
            return self._values.make("projected", units, part=gate, projects=x)
        node = _outer_product(x, gate, groups)
        return self._values.make("outer", units, part=Part(node, at.whole(node.shape, 0)))

    def reduction(self, node: Node, places: Places) -> Value:
        source, named = node.args[0], node.args[1] if len(node.args) > 1 else None
        rank = len(source.shape)
        axes = sorted(axis % rank for axis in named) if named else list(range(rank))
        coordinates = places.coordinates(node.shape)
        for axis in axes if len(node.shape) < rank else ():
            coordinates = np.insert(coordinates, axis, 0, axis=1)
        distinct, groups = _grouped(places.moved(coordinates, source.shape))
        offsets = at.offsets_along(source.shape, axes)
        count, rest = divmod(len(offsets) * groups.count, len(places))
        is_even = rest == 0 and 0 < count <= _MOST_TERMS and len(offsets) % count == 0
        # A sum of single units would need a state for each of them.
        is_even &= len(places) > 1 or node.name in ("amax", "amin")
        terms = [
            value
            for run in np.split(offsets, count if is_even else 1)
            for _, value in self._runs(source, distinct, run)
        ]
        if node.name in ("amax", "amin"):
            if any(term.units != groups.count for term in terms) or groups.count != len(places):
                raise node.refusal("over many units, as in a softmax, is not supported")
            op = "maximum" if node.name == "amax" else "minimum"
            return functools.reduce(lambda a, b: a.apply(op, b), terms)
        if node.name == "var":
            correction = node.kwargs.get("correction")
            freedom = len(offsets) - (1 if correction is None else correction)
            return self._spread(terms, groups, len(offsets)) / freedom
        return self._total(terms, groups) / (len(offsets) if node.name == "mean" else 1)

    def _total(self, terms: list[Value], groups: Groups) -> Value:
        widths = dict.fromkeys(term.units for term in terms)
        alike = ([term for term in terms if term.units == units] for units in widths)
        return total_of([self._summed(total_of(some), groups) for some in alike])

    def _summed(self, value: Value, groups: Groups) -> Value:
        units = len(groups.of_unit)
        if value.units == groups.count == units:
            return value
        if groups.count == 1 or not self._choices.multiplies_groups:
            return self._values.make("sum", units, (value,), groups=groups)
        size = value.units // groups.count
        ones = Node(torch.ones, (size,), (size,), torch.float32, Role.FIXED, name="ones")
        rows = Places(np.zeros(units, np.int64), np.full(units, min(size - 1, 1)), size)
        return self._values.make("product", units, (value,), part=Part(ones, rows), groups=groups)

    def _spread(self, terms: list[Value], groups: Groups, count: int) -> Value:
        """The sum of the squared distances from the mean."""

        def centred(term: Value) -> Value:
            runs = Groups(groups.count, np.arange(term.units) * groups.count // term.units)
            return term - self._total(terms, runs) / count

        units, total = len(groups.of_unit), self._total(terms, groups)
        if total.op != "sum" or any(term.units != units for term in terms):
            return self._total([centred(term) * centred(term) for term in terms], groups)
        # Each unit sends the spread of its own terms, and the exchange adds that between the units.
        # The gradient is the usual one, which needs only the values that a norm keeps anyway.
        own = total.operands[0]
        distances = [term - own / len(terms) for term in terms]
        squares = total_of([it * it for it in distances]) if len(terms) > 1 else own.like(0)
        within = self._values.make("custom", units, (squares * len(terms),), tag=tuple(terms))
        gradient = within.apply("gradient_of") * (2 * len(terms))
        within.routes = [(term, (term - total / count) * gradient) for term in terms]
        return self._values.make("spread", units, (within, own), groups=groups) / len(terms)


def _outer_product(x: Part, gate: Part, groups: Groups) -> Node:
    """A product that needs no state, as a node for PyTorch to compute."""
    pick_x, pick_gate = taken(x.node, x.places), taken(gate.node, gate.places)
    of_unit = torch.from_numpy(groups.of_unit)

    def multiply(given: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
        operand, matrix = pick_x(given), pick_gate(weights)
        if groups.count == 1:
            return operand @ matrix
        each = operand.unflatten(1, (groups.count, -1)) @ matrix
        return each.gather(1, of_unit.to(each.device).expand(len(each), 1, -1))[:, 0]

    shape = x.places.count, len(gate.places)
    learns = x.node.needs_gradient or gate.node.needs_gradient
    return Node(
        multiply, (x.node, gate.node), shape, x.node.dtype, x.node.role, learns, name="a product"
    )
