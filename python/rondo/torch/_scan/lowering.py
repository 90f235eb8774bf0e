"""Turns the part of a step that depends on the state into a program's values.

It works backwards from the results. `value(node, places)` asks for some elements of a tensor as one
vector of units, and passes that question on to the tensor's sources. So a view only changes the
question, and a product's gates are whichever rows of its matrix are asked for together.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from rondo.torch._scan import elementwise, exchanges
from rondo.torch._scan import places as at
from rondo.torch._scan.graph import CustomGradient, Node, Role, batch_axis
from rondo.torch._scan.places import Integers, IrregularError, MixedError, Places
from rondo.torch._scan.values import Part, Value, Values

_MOST_VALUES = 20_000
_MOST_SUMMING_STATES = 2
_KEEP_SUMS = ("sum", "view", "_unsafe_view", "_to_copy", "squeeze", "unsqueeze")
# These exponents have exact forms, which are worth a program of their own.
_PLAIN_EXPONENTS = (0.5, 1, 2, 3, 4)


def is_unit_wise(node: Node) -> bool:
    tables = (elementwise.OPERATORS, elementwise.ON_BOOLS, ("_to_copy", "custom"))
    return at.is_view(node) or any(node.name in table for table in tables)


class Lowering:
    def __init__(
        self,
        batch: int,
        rounds_freely: bool,
        choices: exchanges.Choices,
        cuts: dict[Node, Integers],
    ) -> None:
        """With `rounds_freely`, casts to 16 bits are the caller's precision, not the cell's wish.

        `cuts` labels each element of some states. No vector may then reach across two labels.
        """
        self._cuts = cuts
        self._learned_by_sequence: set[Any] = set()
        self.batch, self.values = batch, Values()
        self.exchanges = exchanges.Exchanges(self.values, self.value, choices)
        self._rounds_freely = rounds_freely
        self._known: dict[Any, Value] = {}

    def pieces(self, node: Node) -> list[tuple[Places, Value]]:
        """All of a tensor, in as few vectors as its sources allow."""
        axis = batch_axis(node.shape, self.batch)
        if axis is None or node.size == 0:
            raise node.refusal(f"of shape {list(node.shape)} has no values for each sequence")
        try:
            return self.exchanges.split(node, at.whole(node.shape, axis))
        except IrregularError:
            raise node.refusal("mixes sequences") from None

    def value(self, node: Node, places: Places) -> Value:
        key = node, places.key
        if key not in self._known:
            if len(self._known) > _MOST_VALUES:
                raise node.refusal("moves values between units in too many ways")
            try:
                lower = self._outer if node.role < Role.STATE else self._inner
                self._known[key] = lower(node, places)
            except IrregularError:
                # The operator that asked for a state's elements is the one to name.
                if node.op is None:
                    raise
                raise node.refusal("mixes sequences") from None
        return self._known[key]

    def _outer(self, node: Node, places: Places) -> Value:
        """PyTorch computes it, but for a projection of x that the kernels can take over."""
        node, places = at.innermost(node, places)
        if node.role is Role.STREAM and (node.name == "add" or node.name in exchanges.PRODUCTS):
            value = self.exchanges.if_it_projects(lambda: self._inner(node, places))
            if value is not None:
                return value
        if node.role is Role.FIXED and node.needs_gradient and places.stride.any():
            self._learned_by_sequence.add((node, places.key))
            if len(self._learned_by_sequence) <= _MOST_SUMMING_STATES:
                return self._with_summing_state(node, places)
        return self.values.make("outer", len(places), part=Part(node, places))

    def _with_summing_state(self, node: Node, places: Places) -> Value:
        """A state that never changes sums the gradient of a parameter that varies by sequence.

        As a plain input, it would have a gradient written out for every step.
        """
        state = self.values.make("state", len(places), part=Part(node, places))
        read = Node(torch.detach, (node,), node.shape, node.dtype, Role.FIXED)
        given = self.values.make("outer", len(places), part=Part(read, places))
        value = self.values.make("custom", len(places), (given,))
        value.routes = [(state, value.apply("gradient_of"))]
        return value

    def _inner(self, node: Node, places: Places) -> Value:
        if node.name == "custom":
            return self._custom(node, places)
        if node.op is None:
            return self._state(node, places)
        if at.is_view(node):
            return self.value(*at.source_of(node, places))
        if node.name in exchanges.PRODUCTS:
            return self.exchanges.product(node, places, self._operand_of(node, places))
        if node.name in exchanges.REDUCTIONS:
            return self.exchanges.reduction(node, places)
        if node.name == "_to_copy":
            return self._cast(node, self.value(node.args[0], places))
        operator = elementwise.ON_BOOLS.get(node.name) if node.dtype is torch.bool else None
        operator = operator or elementwise.OPERATORS.get(node.name)
        if operator is None:
            raise node.refusal("is not supported on the state")
        operand = self._operand_of(node, places)
        args = [operand(name, given) for name, given in enumerate(node.args)]
        return operator(*args, **{name: operand(name, it) for name, it in node.kwargs.items()})

    def _operand_of(self, node: Node, places: Places) -> Callable[[Any, Any], Any]:
        def operand(name: Any, given: Any) -> Any:
            if isinstance(given, Node):
                return self.value(given, places.broadcast_from(given.shape, node.shape))
            is_exponent = node.name == "pow" and name == 1
            if isinstance(given, int) or (is_exponent and abs(given) in _PLAIN_EXPONENTS):
                return self.values.literal(given, len(places))
            if isinstance(given, float):
                # It is passed at run time, so that another value needs no other program.
                return self.values.make("number", len(places), tag=(node, name), number=given)
            return given

        return operand

    def _state(self, node: Node, places: Places) -> Value:
        axis = batch_axis(node.shape, self.batch)
        if node.role is Role.GRADIENT or axis is None:
            raise IrregularError
        first, last = places.coordinates(node.shape)
        last[axis] -= self.batch - 1
        if first[axis].any() or (first != last).any():
            raise IrregularError
        if not (node.dtype.is_floating_point or node.dtype is torch.bool):
            raise node.refusal(f"has the type {node.dtype}")
        if node in self._cuts and np.ptp(labels := self._cuts[node][places.first]):
            raise MixedError(labels)
        return self.values.make("state", len(places), part=Part(node, places))

    def _cast(self, node: Node, value: Value) -> Value:
        source = node.args[0].dtype
        if node.dtype is torch.bool:
            return value if source is torch.bool else elementwise.is_true(value)
        if not node.dtype.is_floating_point:
            return elementwise.truncated(value) if source.is_floating_point else value
        narrows = source.is_floating_point and node.dtype.itemsize < source.itemsize
        if node.dtype.itemsize not in (2, 4) or (narrows and not self._rounds_freely):
            raise node.refusal(f"converts the state to {node.dtype}")
        return value

    def _custom(self, node: Node, places: Places) -> Value:
        custom: CustomGradient = node.args[0]
        routed = [
            (source, gradient)
            for source, gradient in zip(node.args[2:], custom.gradients, strict=True)
            if gradient is not None
        ]
        if any(np.broadcast_shapes(it.shape, node.shape) != node.shape for it, _ in routed):
            raise node.refusal("autograd function does not work unit by unit")
        targets = [self.value(it, places.broadcast_from(it.shape, node.shape)) for it, _ in routed]
        value = self.values.make(
            "custom", len(places), (self.value(node.args[1], places),), tag=(node, places.key)
        )
        # Its backward may ask for the gradient at these places alone.
        self._known[custom.upstream, places.key] = value.apply("gradient_of")
        shares = [self._share(gradient, node.shape, places) for _, gradient in routed]
        value.routes = list(zip(targets, shares, strict=True))
        return value

    def _share(self, gradient: Node, shape: tuple[int, ...], places: Places) -> Value:
        """Each unit's share of the gradient of an input that may have been broadcast to `shape`."""
        if gradient.shape == shape:
            return self.value(gradient, places)
        scales = gradient.name in ("neg", "mul", "div") and len(gradient.sources) == 1
        if not scales and gradient.name not in _KEEP_SUMS:
            raise gradient.refusal("in a custom backward does not work unit by unit")
        share = self._share(gradient.args[0], shape, places)
        return elementwise.OPERATORS[gradient.name](share, *gradient.args[1:]) if scales else share
