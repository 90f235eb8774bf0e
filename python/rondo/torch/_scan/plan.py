"""Cuts a traced step in three: before the loop, its core, and after the loop."""

import dataclasses
import functools
import json
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensorMode

from rondo import _native
from rondo.torch._scan import exchanges, kernel
from rondo.torch._scan.assembly import Assembly, count_heads
from rondo.torch._scan.graph import Node, Role, Step, UnsupportedError, ancestors, batch_axis
from rondo.torch._scan.layout import Settings
from rondo.torch._scan.loop import is_running, where_running
from rondo.torch._scan.lowering import Lowering, is_unit_wise
from rondo.torch._scan.outer import Known, OnDevice, Outer, needed_for
from rondo.torch._scan.places import Integers, MixedError, Places
from rondo.torch._scan.values import Value

_MOST_GATES = 8
_MOST_STATES = 8


class _ReadAsOneError(UnsupportedError):
    def __init__(self, new_state: Node, cuts: dict[Node, Integers]) -> None:
        super().__init__(
            *new_state.refusal("makes a state in pieces that the step then mixes").args
        )
        self.cuts = cuts


class _Core:
    """The values that the loop computes: the new states, and the tensors that leave it."""

    def __init__(self, step: Step, leaving: Sequence[Node], lowering: Lowering) -> None:
        self.leaving = {node: lowering.pieces(node) for node in leaving}
        self.finals: list[list[tuple[Places, Value]]] = []
        self.new_states: dict[Value, Value] = {}
        for old, new in zip(step.states, step.new_states, strict=True):
            if old.shape != new.shape:
                shapes = f"{list(old.shape)} into one of {list(new.shape)}"
                raise new.refusal(f"turns a state of shape {shapes}")
            whole = [
                at
                for part, _ in lowering.pieces(new)
                for at, _ in lowering.exchanges.split(old, part)
            ]
            pieces = [(at, lowering.value(old, at), lowering.value(new, at)) for at in whole]
            self.new_states |= {state: value for _, state, value in pieces}
            self.finals.append([(places, state) for places, state, _ in pieces])
        self.outputs = {it: node.dtype for node, parts in self.leaving.items() for _, it in parts}
        # A step may also read a state in pieces other than those in which it writes it.
        while missing := [
            it for it in self._needed() if it.op == "state" and it not in self.new_states
        ]:
            part = missing[0].part
            assert part is not None
            if part.node.role is Role.FIXED:
                self.new_states[missing[0]] = missing[0]
                continue
            new = step.new_states[step.states.index(part.node)]
            try:
                self.new_states[missing[0]] = lowering.value(new, part.places)
            except MixedError:
                raise _ReadAsOneError(new, self._cuts(step)) from None
            if len(self.new_states) > _MOST_STATES:
                raise new.refusal("makes a state whose units the step then shifts or cuts apart")
        # The kernels always write one output.
        self.outputs = self.outputs or {next(iter(self.new_states.values())): torch.float32}
        self.values = self._needed()

    def _cuts(self, step: Step) -> dict[Node, Integers]:
        cuts = {state: np.zeros(state.size, np.int64) for state in step.states}
        for labels, pieces in zip(cuts.values(), self.finals, strict=True):
            for label, (places, _) in enumerate(pieces):
                labels[places.first] = label
        return cuts

    def _needed(self) -> list[Value]:
        found, waiting = set(), [*self.new_states, *self.new_states.values(), *self.outputs]
        while waiting:
            value = waiting.pop()
            if value not in found:
                found.add(value)
                waiting += [*value.operands, *(it for route in value.routes for it in route)]
        return sorted(found, key=lambda value: value.serial)

    def better_choices(self) -> exchanges.Choices | None:
        """None if the kernels can take these values as they are."""
        gates = Counter(
            (value.projects.key, len(value.projects.places), value.units)
            for value in self.values
            if value.projects is not None
        )
        fitting = [key for key, count in gates.items() if count <= _MOST_GATES]
        best = max(fitting, key=lambda key: gates[key] * key[1] * key[2], default=None)
        heads = count_heads(self.values)
        multiplies_groups = any(
            it.groups and it.op != "product" and it.groups.count != heads for it in self.values
        )
        if len(gates) == len(fitting) <= 1 and not multiplies_groups:
            return None
        return exchanges.Choices(
            lambda x, units: (x.key, len(x.places), units) == best, multiplies_groups
        )


def _leaving(step: Step, takes_more: bool) -> list[Node]:
    """What the loop must write out. With `takes_more` it also computes a y that is unit-wise."""
    inside = {
        node for node in ancestors([*step.states, *step.new_states]) if node.role is Role.STATE
    }
    for node in ancestors(step.ys) if takes_more else ():
        sources = [source for source in node.sources if source.role is Role.STATE]
        if sources and is_unit_wise(node) and inside.issuperset(sources):
            inside.add(node)
    return [node for node in needed_for(step.ys, inside.__contains__) if node in inside]


def _loop_type(step: Step) -> torch.dtype:
    """That of the products, which autocast may have narrowed; without any, that of the states."""
    nodes = [node for node in ancestors(step.new_states) if node.role is Role.STATE]
    wide = next(
        (node for node in nodes if node.dtype.is_complex or node.dtype is torch.float64), None
    )
    if wide is not None:
        raise wide.refusal(f"has the type {wide.dtype}")
    typical = [node for node in nodes if node.name in exchanges.PRODUCTS] or step.states
    types = [node.dtype for node in typical if node.dtype.is_floating_point]
    return functools.reduce(torch.promote_types, types) if types else torch.float32


def _gatherer(node: Node, pieces: Sequence[tuple[Places, int]]) -> Callable[[Any], Tensor]:
    """Returns a function that puts the node's tensor together from some of the loop's results."""
    order = np.argsort(np.concatenate([places.first for places, _ in pieces]))
    reorder = None if (np.diff(order) == 1).all() else OnDevice(torch.from_numpy(order))
    axis = batch_axis(node.shape, pieces[0][0].count) or 0
    rest = node.shape[:axis] + node.shape[axis + 1 :]

    def gather(results: Sequence[Tensor]) -> Tensor:
        parts = [results[index] for _, index in pieces]
        tensor = parts[0] if len(parts) == 1 else torch.cat(parts, -1)
        if reorder is not None:
            tensor = tensor.index_select(-1, reorder.beside(tensor))
        if len(rest) != 1 or axis != 0:
            lead = tensor.dim() - 2
            tensor = (
                tensor.reshape(*tensor.shape[:-1], *rest).movedim(lead, lead + axis).contiguous()
            )
        return tensor if tensor.dtype is node.dtype else tensor.to(node.dtype)

    return gather


class Plan:
    """How to run one traced step, for any number of steps."""

    def __init__(self, step: Step, batch: int, device: torch.device) -> None:
        self.step, self.device = step, device
        if not step.states:
            raise UnsupportedError("the step has no state")
        try:
            self._cut(batch, takes_more=True)
        except UnsupportedError:
            self._cut(batch, takes_more=False)
        given = {*step.captured.values(), *step.states, *step.xs}
        # What both sides of the loop use is computed once, so that they see the same random values.
        used_after = needed_for(step.ys, lambda it: it in self._gatherers or it.role < Role.STATE)
        early = self._assembly.sources | {it for it in used_after if it.role < Role.STATE}
        self.before = Outer(early, given)
        self.after = Outer(step.ys, given | early | set(self._gatherers))
        if self.before.by_step or self.after.by_step:
            self._rehearse()

    def _cut(self, batch: int, takes_more: bool) -> None:
        step, dtype = self.step, _loop_type(self.step)
        rounds_freely = dtype.itemsize == 2 or torch.is_autocast_enabled(self.device.type)
        leaving = _leaving(step, takes_more)

        def lower(choices: exchanges.Choices) -> _Core:
            try:
                return _Core(step, leaving, Lowering(batch, rounds_freely, choices, {}))
            except _ReadAsOneError as error:
                return _Core(step, leaving, Lowering(batch, rounds_freely, choices, error.cuts))

        core = lower(exchanges.Choices())
        if choices := core.better_choices():
            core = lower(choices)
        self._assembly = Assembly(core.values, core.new_states, core.outputs, dtype, self.device)
        try:
            self.kernel = kernel.kernel_of(json.dumps(dataclasses.asdict(self._assembly.layout)))
        except _native.Error as error:
            raise UnsupportedError(str(error)) from None
        states = {state: index for index, state in enumerate(core.new_states)}
        outputs = {output: index for index, output in enumerate(core.outputs, len(states))}
        self._finals = [
            _gatherer(node, [(places, states[state]) for places, state in pieces])
            for node, pieces in zip(step.new_states, core.finals, strict=True)
        ]
        self._gatherers = {
            node: _gatherer(node, [(places, outputs[value]) for places, value in pieces])
            for node, pieces in core.leaving.items()
        }

    def _rehearse(self) -> None:
        """Makes sure that `vmap` takes every operator outside the loop."""

        def blank(node: Node, lead: Sequence[int]) -> Tensor:
            return torch.empty([*lead, *node.shape], dtype=node.dtype, device=self.device)

        with FakeTensorMode(allow_non_fake_inputs=True), self._without_autocast(), torch.no_grad():
            known = {node: blank(node, []) for node in self.step.captured.values()}
            known |= {node: blank(node, [2]) for node in (*self.step.xs, *self._gatherers)}
            try:
                for outer in (self.before, self.after):
                    outer.run(known, known[self.step.xs[0]])
            except RuntimeError as error:
                why = str(error).splitlines()[0]
                raise UnsupportedError(f"PyTorch cannot run all steps at once: {why}") from None

    def _without_autocast(self) -> Any:
        return torch.autocast(self.device.type, enabled=False)

    def settings(self, steps: int, reverse: bool) -> Settings:
        return Settings(steps, reverse, self._assembly.numbers)

    def run(self, known: Known, reverse: bool, lengths: Tensor | None) -> list[Tensor]:
        """The final states and then the ys. `known` holds all that the step is given."""
        if torch.is_autocast_enabled(self.device.type):
            # The trace holds autocast's conversions already.
            with self._without_autocast():
                return self.run(known, reverse, lengths)
        stream = known[self.step.xs[0]]
        steps = stream.shape[0]
        self.before.run(known, stream)
        tensors = [recipe(known, steps) for recipe in self._assembly.recipes]
        results = self.kernel.run(self.settings(steps, reverse), lengths, tensors)
        known.update({node: gather(results) for node, gather in self._gatherers.items()})
        self.after.run(known, stream)
        ys = [self._y(node, known[node], steps, lengths) for node in self.step.ys]
        return [*(gather(results) for gather in self._finals), *ys]

    def _y(self, node: Node, y: Tensor, steps: int, lengths: Tensor | None) -> Tensor:
        if node in self._gatherers:
            return y
        y = y.expand(steps, *node.shape)
        if lengths is not None:
            return where_running(is_running(lengths, steps, y.device), y, None)  # type: ignore[no-any-return]
        # Like the loop's, it never shares memory with an input.
        return (
            y.clone(memory_format=torch.contiguous_format)
            if node.role < Role.STATE
            else y.contiguous()
        )
