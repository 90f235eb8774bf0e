"""Numbers a step's values into a program, and says how each of its tensors is made."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor

from rondo.torch._scan import places as at
from rondo.torch._scan.graph import Node, Role
from rondo.torch._scan.layout import Layout
from rondo.torch._scan.outer import Known, OnDevice, taken
from rondo.torch._scan.values import Groups, Part, Value

# Makes one of the loop's tensors from what PyTorch has computed, for a number of steps.
Recipe: TypeAlias = Callable[[Known, int], Tensor]

_MOST_HEADS = 8
_MOST_NUMBERS = 24


def _part(value: Value) -> Part:
    assert value.part is not None
    return value.part


def _grouped(values: Iterable[Value], key: Callable[[Value], Any]) -> list[list[Value]]:
    """Within a group, the values follow the order of their elements."""
    groups = defaultdict(list)
    for value in values:
        groups[key(value)].append(value)
    return [
        sorted(group, key=lambda it: (_part(it).node.serial, _part(it).places.first[0]))
        for group in groups.values()
    ]


def count_heads(values: Sequence[Value]) -> int:
    """The most chains that the units fall into, with no exchange between any two."""
    exchanges = [(value.op, value.groups) for value in values if value.groups is not None]

    def splits(op: str, groups: Groups, heads: int) -> bool:
        if groups.count % heads or (op != "product" and groups.count != heads):
            return False
        head_of_unit = np.arange(len(groups.of_unit)) * heads // len(groups.of_unit)
        return bool((groups.of_unit * heads // groups.count == head_of_unit).all())

    for heads in range(_MOST_HEADS if exchanges else 1, 1, -1):
        is_even = all(value.units % heads == 0 for value in values)
        if is_even and all(splits(op, groups, heads) for op, groups in exchanges):
            return heads
    return 1


class Assembly:
    def __init__(
        self,
        values: Sequence[Value],
        new_states: dict[Value, Value],
        outputs: dict[Value, torch.dtype],
        dtype: torch.dtype,
        device: torch.device,
    ) -> None:
        """`values` are all that the results need, in order. The old states key `new_states`."""
        self._dtype, self._device, self._heads = dtype, device, count_heads(values)
        self._leaves: dict[Value, tuple[str, int, int]] = {}  # The op, the index and the gate.
        self.recipes: list[Recipe] = []
        self.sources: set[Node] = set()  # What the recipes read.
        self.numbers: list[float] = []

        def having(op: str) -> list[Value]:
            return [value for value in values if value.op == op]

        projected, outer = having("projected"), having("outer")
        x = projected[0].projects if projected else None
        if x is not None:
            self.recipes.append(self._picked(x.node, x.places, exact=True))
        matrices = _grouped(projected, lambda _: None) + _grouped(
            having("product"), lambda it: (it.operands, it.units, it.groups and it.groups.count)
        )
        constants = _grouped(filter(_is_constant, outer), lambda it: (_part(it).node, it.units))
        bundles = _grouped(
            (value for value in outer if not _is_constant(value)),
            lambda it: (_part(it).node, it.units, _is_shared(it)),
        )
        for index, gates in enumerate(matrices):
            self._add_matrix(index, gates)
        for index, gates in enumerate(constants):
            self._add_constant(index, gates)
        for index, inputs in enumerate(bundles):
            self._add_bundle(sum(map(len, bundles[:index])), inputs)
        for index, state in enumerate(new_states):
            self._leaves[state] = "state", index, 0
            self.recipes.append(self._picked(_part(state).node, _part(state).places))
        for number in having("number")[:_MOST_NUMBERS]:
            self._leaves[number] = "number", len(self.numbers), 0
            self.numbers.append(number.number)

        widths = list(dict.fromkeys(value.units for value in values))
        types = [dtype if i == 0 else self._type_for(it) for i, it in enumerate(outputs.values())]
        self.layout = Layout(
            self._instructions(values, widths, list(new_states.values()), list(outputs)),
            [units // self._heads for units in widths],
            0 if x is None else len(x.places),
            self._heads,
            _name_of(dtype),
            len(matrices),
            len(constants),
            [len(inputs) for inputs in bundles],
            len(new_states),
            [output.units for output in outputs],
            [_name_of(it) for it in types],
        )

    def _type_for(self, own: torch.dtype) -> torch.dtype:
        return own if own is self._dtype else torch.float32

    def _picked(
        self, node: Node, places: at.Places, exact: bool = False, units_first: bool = False
    ) -> Recipe:
        """With `exact` it has the loop's type, and otherwise that or f32."""
        take, device = taken(node, places, units_first), self._device
        dtype = self._dtype if exact else self._type_for(node.dtype)
        self.sources.add(node)

        def recipe(known: Known, _: int) -> Tensor:
            tensor = known[node]
            is_ready = tensor.dtype is dtype and tensor.device == device
            return take(tensor if is_ready else tensor.to(device, dtype))

        return recipe

    def _by_head(self, tensor: Tensor, gates: int) -> Tensor:
        """From [gates * units, ...] to [heads, gates * a head's units, ...]."""
        if self._heads == 1:
            return tensor.unsqueeze(0)
        return tensor.unflatten(0, (gates, self._heads, -1)).transpose(0, 1).flatten(1, 2)

    def _add_matrix(self, index: int, gates: list[Value]) -> None:
        runs = _grouped(gates, lambda it: _part(it).node)
        pieces = [
            self._picked(_part(run[0]).node, _joined(run), exact=True, units_first=True)
            for run in runs
        ]
        groups = [gate.groups for gate in gates if gate.groups is not None]
        within_head = groups[0].count // self._heads if groups else 1
        # Groups that share a head become one matrix, with zeros between them.
        reads = None
        if within_head > 1:
            own = np.concatenate([it.of_unit for it in groups]) % within_head
            reads = OnDevice(
                torch.from_numpy(own[:, None, None] == np.arange(within_head)[:, None])
            )

        def recipe(known: Known, steps: int) -> Tensor:
            rows = [piece(known, steps) for piece in pieces]
            matrix = rows[0] if len(rows) == 1 else torch.cat(rows)
            if reads is not None:
                matrix = (matrix[:, None] * reads.beside(matrix)).flatten(1)
            return self._by_head(matrix, len(gates))

        self.recipes.append(recipe)
        self._leaves |= {gate: (gate.op, index, place) for place, gate in enumerate(gates)}

    def _add_constant(self, index: int, gates: list[Value]) -> None:
        places = _joined(gates)
        pick = self._picked(_part(gates[0]).node, at.Places(places.first, places.stride, 1))
        shape = len(gates), self._heads, -1
        self.recipes.append(lambda known, steps: pick(known, steps).reshape(shape).transpose(0, 1))
        self._leaves |= {gate: ("constant", index, place) for place, gate in enumerate(gates)}

    def _add_bundle(self, first_index: int, inputs: list[Value]) -> None:
        is_shared, node = _is_shared(inputs[0]), _part(inputs[0]).node
        places = _joined(inputs)[:: inputs[0].units if is_shared else 1]
        pick = self._picked(node, places)
        if node.role is Role.FIXED:
            self.recipes.append(lambda known, steps: pick(known, steps).expand(steps, -1, -1))
        else:
            self.recipes.append(pick)
        op = "shared_input" if is_shared else "input"
        self._leaves |= {value: (op, index, 0) for index, value in enumerate(inputs, first_index)}

    def _instructions(
        self, values: Sequence[Value], widths: list[int], states: list[Value], outputs: list[Value]
    ) -> list[Any]:
        instructions: list[Any] = []
        place_of: dict[Value, int] = {}

        def add(op: str, like: Value, operands: Sequence[int], *details: Any) -> int:
            fields = (*details, *(0, 0, 0.0)[len(details) :])
            instructions.append(
                (op, widths.index(like.units), [*operands, -1, -1, -1][:3], *fields)
            )
            return len(instructions) - 1

        for value in values:
            # Numbers past the limit are compiled in.
            own_op = "literal" if value.op == "number" else value.op
            op, index, gate = self._leaves.get(value, (own_op, 0, 0))
            operands = [place_of[operand] for operand in value.operands]
            literal = _as_f32(value.number) if op == "literal" else 0.0
            place_of[value] = add(op, value, operands, index, gate, literal)
            if value.op == "outer" and not _part(value).node.needs_gradient:
                place_of[value] = add("detach", value, [place_of[value]])
        for value in values:
            for target, share in value.routes:
                add("route", value, [place_of[value], place_of[target], place_of[share]])
        for sink, results in (("set_state", states), ("output", outputs)):
            for index, value in enumerate(results):
                add(sink, value, [place_of[value]], index)
        return instructions


def _as_f32(number: float) -> float:
    return math.copysign(math.inf, number) if abs(number) > 3.4028235e38 else number


def _name_of(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def _joined(values: Sequence[Value]) -> at.Places:
    return at.joined([_part(value).places for value in values])


def _is_constant(value: Value) -> bool:
    return _part(value).node.role is Role.FIXED and not _part(value).places.stride.any()


def _is_shared(value: Value) -> bool:
    places = _part(value).places
    return not (np.ptp(places.first) or np.ptp(places.stride))
