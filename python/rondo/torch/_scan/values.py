"""The values of a program while it is built. Each is a vector of units for every sequence."""

import math
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from rondo.torch._scan.graph import Node
from rondo.torch._scan.places import Integers, Places

Operand: TypeAlias = "Value | float"


@dataclass(frozen=True, eq=False)
class Part:
    """Some elements of a tensor."""

    node: Node
    places: Places

    @property
    def key(self) -> tuple[Any, ...]:
        return self.node, self.places.key


@dataclass(frozen=True, eq=False)
class Groups:
    """An exchange's operand falls into `count` equal runs. Unit u reads only run `of_unit[u]`."""

    count: int
    of_unit: Integers

    @property
    def key(self) -> tuple[Any, ...]:
        return self.count, self.of_unit.tobytes()


@dataclass(eq=False)
class Value:
    """`op` is one of `rondo::Op`, or "outer" for a part of what PyTorch computes."""

    values: "Values"
    op: str
    units: int
    operands: tuple["Value", ...]
    serial: int
    number: float = 0  # Of a literal or a number.
    part: Part | None = None  # What an outer value or a state is, or a product's rows of weights.
    groups: Groups | None = None
    projects: Part | None = None  # The x of a projection.
    routes: list[tuple["Value", "Value"]] = field(default_factory=list)

    def like(self, other: Operand) -> "Value":
        return other if isinstance(other, Value) else self.values.literal(other, self.units)

    def apply(self, op: str, *others: Operand) -> "Value":
        return self.values.make(op, self.units, (self, *(self.like(other) for other in others)))

    def select(self, yes: Operand, no: Operand) -> "Value":
        return self.apply("select", yes, no)

    def is_literal(self, number: float) -> bool:
        return self.op == "literal" and self.number == number

    def __add__(self, other: Operand) -> "Value":
        return self.apply("add", other)

    def __sub__(self, other: Operand) -> "Value":
        return self.apply("subtract", other)

    def __rsub__(self, other: float) -> "Value":
        return self.like(other) - self

    def __mul__(self, other: Operand) -> "Value":
        return self if self.like(other).is_literal(1) else self.apply("multiply", other)

    def __truediv__(self, other: Operand) -> "Value":
        has_exact_inverse = not isinstance(other, Value) and math.frexp(other)[0] == 0.5
        return self * (1 / other) if has_exact_inverse else self.apply("divide", other)

    def __rtruediv__(self, other: float) -> "Value":
        return self.like(other) / self

    def __neg__(self) -> "Value":
        return self.apply("negate")

    def __abs__(self) -> "Value":
        return self.apply("abs")

    def __lt__(self, other: Operand) -> "Value":
        return self.apply("less", other)

    def __le__(self, other: Operand) -> "Value":
        return self.apply("less_equal", other)

    def __gt__(self, other: Operand) -> "Value":
        return self.like(other) < self

    def __ge__(self, other: Operand) -> "Value":
        return self.like(other) <= self

    __radd__ = __add__
    __rmul__ = __mul__


class Values:
    """Makes each distinct value once."""

    def __init__(self) -> None:
        self._known: dict[Any, Value] = {}

    def make(
        self, op: str, units: int, operands: tuple[Value, ...] = (), tag: Any = None, **fields: Any
    ) -> Value:
        """`tag` tells apart values that are alike in all else."""
        key = op, units, operands, tag, *(getattr(item, "key", item) for item in fields.values())
        if key not in self._known:
            self._known[key] = Value(self, op, units, operands, len(self._known), **fields)
        return self._known[key]

    def literal(self, number: float, units: int) -> Value:
        return self.make("literal", units, number=float(number))


def total_of(values: list[Value]) -> Value:
    return sum(values[1:], values[0])
