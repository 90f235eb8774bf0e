"""Runs a program's loop again on PyTorch's operators, whose gradients have gradients too."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from rondo.torch._scan.layout import Layout, Settings
from rondo.torch._scan.loop import loop

_RENAMED: dict[str, Callable[..., Tensor]] = {
    "negate": torch.neg,
    "power": torch.pow,
    "less": lambda a, b: (a < b).float(),
    "less_equal": lambda a, b: (a <= b).float(),
    "equal": lambda a, b: (a == b).float(),
    "select": lambda test, yes, no: torch.where(test != 0, yes, no),
}


class _Routed(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, shares: Any, value: Tensor, *_targets: Tensor) -> Tensor:
        ctx.shares = shares
        return value.clone()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Any, ...]:
        return None, None, *ctx.shares(gradient)


class _Step:
    """Every value is f32 [batch, heads, width]."""

    def __init__(self, layout: Layout, settings: Settings, operands: Sequence[Any]) -> None:
        self.layout, self.numbers = layout, settings.numbers
        self.x, self.matrices, self.constants, self.inputs, self.states = operands
        self.known: dict[int, Tensor] = {}

    def results(self, sink: str) -> list[Tensor]:
        found = {it[3]: it[2][0] for it in self.layout.instructions if it[0] == sink}
        return [self.value(found[index], self.known).flatten(1) for index in sorted(found)]

    def value(self, place: int, known: dict[int, Tensor]) -> Tensor:
        if place not in known:
            op, width, operands, index, gate, literal = self.layout.instructions[place]
            shape = len(self.states[0]), self.layout.heads, self.layout.widths[width]
            args = [self.value(operand, known) for operand in operands if operand >= 0]
            if op == "custom":
                value = self._routed(place, args[0], known)
            elif op in ("literal", "number"):
                number = literal if op == "literal" else self.numbers[index]
                value = torch.full((), number, device=self.states[0].device)
            else:
                value = self._computed(op, args, index, gate, shape)
            known[place] = value.float().expand(shape)
        return known[place]

    def _computed(self, op: str, args: Any, index: int, gate: int, shape: Any) -> Tensor:
        if op in ("product", "projected"):
            rows = self.matrices[index][:, gate * shape[2] : (gate + 1) * shape[2]].float()
            operand = args[0] if args else self.x.float()[:, None].expand(-1, shape[1], -1)
            return torch.einsum("bhk,huk->bhu", operand, rows)
        leaves: dict[str, Callable[[], Tensor]] = {
            "constant": lambda: self.constants[index][:, gate],
            "input": lambda: self.inputs[index].reshape(shape),
            "shared_input": lambda: self.inputs[index][:, None],
            "state": lambda: self.states[index].reshape(shape),
            "sum": lambda: args[0].sum(2, keepdim=True),
            "spread": lambda: (
                args[0] + (args[1] - args[1].mean(2, keepdim=True)).detach() ** 2
            ).sum(2, keepdim=True),
        }
        return leaves[op]() if op in leaves else (_RENAMED.get(op) or getattr(torch, op))(*args)

    def _routed(self, place: int, value: Tensor, known: dict[int, Tensor]) -> Tensor:
        instructions = self.layout.instructions
        own = [(at, it[0], it[2]) for at, it in enumerate(instructions) if it[2][0] == place]
        routes = [operands for _, op, operands in own if op == "route"]

        def shares(gradient: Tensor) -> list[Tensor]:
            with_gradient = known | {at: gradient for at, op, _ in own if op == "gradient_of"}
            return [self.value(route[2], with_gradient) for route in routes]

        targets = [self.value(route[1], known) for route in routes]
        return _Routed.apply(shares, value, *targets)  # type: ignore[no-untyped-call,no-any-return]


def gradients(
    layout: Layout,
    settings: Settings,
    lengths: Tensor | None,
    tensors: Sequence[Tensor],
    upstream: Sequence[Any],
    wanted: Sequence[bool],
) -> list[Any]:
    create_graph = torch.is_grad_enabled()
    with torch.enable_grad():
        # Fresh views give partial derivatives, though one tensor may itself depend on another.
        views = [t.view_as(t) if want else t for t, want in zip(tensors, wanted, strict=True)]
        x, matrices, constants, inputs, first = layout.operands(views)

        def step(states: Any, given: Any) -> tuple[Any, Any]:
            one = _Step(layout, settings, (given[1], matrices, constants, given[2], states))
            return one.results("set_state"), one.results("output")

        counter = first[0].new_empty(settings.steps, 0)
        states, outputs = loop(step, list(first), (counter, x, inputs), settings.reverse, lengths)
    used = [
        (result, gradient.float())
        for result, gradient in zip((*states, *outputs), upstream, strict=True)
        if gradient is not None and result.requires_grad
    ]
    if not used:
        return [None] * len(tensors)
    results, given = zip(*used, strict=True)
    learned = [view for view, want in zip(views, wanted, strict=True) if want]
    found = iter(
        torch.autograd.grad(results, learned, given, create_graph=create_graph, allow_unused=True)
    )
    return [next(found) if want else None for want in wanted]
