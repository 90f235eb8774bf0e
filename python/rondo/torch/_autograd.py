"""Gradients of the kernels, for eager calls and for the custom operator.

In a loop of steps, autograd would allocate the weights' gradients at every step and add them up.
So a call whose state came straight from an earlier call on the same weights returns none for them.
It hands its sums to that call, which runs later in the backward pass and adds to them in place.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from rondo.torch import _context, _fallback, _kernels, _operators
from rondo.torch._call import FIRST_CONTROL, FIRST_WEIGHT, Config, Inputs, Outputs


class Layers(torch.autograd.Function):
    """Costs a fraction of a custom operator's time, so eager calls use it."""

    @staticmethod
    def forward(ctx: Any, config: Config, *inputs: Any) -> Outputs:
        outputs, tape = _kernels.forward(config, inputs, True, _kernels.exact_tape_bytes)
        _save(ctx, config, inputs, tape)
        ctx.handed_sums = {}  # By backward pass, since threads may share a graph.
        return outputs

    @staticmethod
    def backward(ctx: Any, *upstream: Any) -> tuple[Any, ...]:
        tape, *inputs = ctx.saved_tensors
        wanted = ctx.needs_input_grad[1:]
        sums = _take_sums(ctx, tape) if ctx.handed_sums else None
        if not _suits_kernels(upstream):
            gradients = _other_gradients(ctx.config, inputs, tape, upstream, wanted)
            for index, total in enumerate(sums or (), FIRST_WEIGHT):
                if total is not None:
                    own = gradients[index]
                    gradients[index] = total if own is None else own + total
            return None, *gradients
        gradients = _kernels.backward(ctx.config, inputs, tape, _readable(upstream), wanted, sums)
        if (wanted[1] or wanted[2]) and _hand_on_sums(ctx, tape, gradients[FIRST_WEIGHT:]):
            return None, *gradients[:FIRST_WEIGHT], *[None] * (len(inputs) - FIRST_WEIGHT)
        return None, *gradients


def _hand_on_sums(ctx: Any, tape: Tensor, sums: list[Any]) -> bool:
    """Returns whether an earlier call took them."""
    edges, task = ctx.next_functions, torch._C._current_graph_task_id()
    for earlier, _ in edges[:FIRST_CONTROL]:
        if (
            type(earlier) is type(ctx)
            and earlier.config == ctx.config
            and earlier.next_functions[-len(sums) :] == edges[-len(sums) :]
            and task >= 0
            and task not in earlier.handed_sums
            and torch._C._will_engine_execute_node(earlier)
        ):
            earlier.handed_sums[task] = sums, _kernels.stream_of(tape)
            return True
    return False


def _take_sums(ctx: Any, tape: Tensor) -> list[Any] | None:
    sums, stream = ctx.handed_sums.pop(torch._C._current_graph_task_id(), (None, 0))
    # Autograd has ordered the streams for the state's gradient; the allocator must know of both.
    if sums is not None and stream != _kernels.stream_of(tape):
        for total in sums:
            if total is not None:
                total.record_stream(torch.cuda.current_stream(tape.device))
    return sums


def _save_for_operator(ctx: Any, inputs: Sequence[Any], output: list[Tensor]) -> None:
    tensors, _, config = _operators.from_arguments(inputs)
    _save(ctx, config, tensors, output[-1])


def _operator_backward(ctx: Any, present: list[Any]) -> tuple[Any, ...]:
    tape, *inputs = ctx.saved_tensors
    needed = ctx.needs_input_grad
    wanted = (*needed[:FIRST_WEIGHT], *needed[FIRST_WEIGHT])
    upstream = _operators.spread_outputs(ctx.config, present)
    if _suits_kernels(upstream):
        gradients = _kernels.backward(ctx.config, inputs, tape, _readable(upstream), wanted)
    else:
        gradients = _other_gradients(ctx.config, inputs, tape, upstream, wanted)
    return *_operators.to_arguments(gradients), *(None for _ in needed[FIRST_WEIGHT + 1 :])


_operators.forward_operator.register_autograd(_operator_backward, setup_context=_save_for_operator)


def _save(ctx: Any, config: Config, inputs: Inputs, tape: Tensor | None) -> None:
    ctx.config = config
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(tape, *inputs)


def _suits_kernels(upstream: Outputs) -> bool:
    if torch.is_grad_enabled() or not _context.is_eager():
        return False
    for gradient in upstream:
        # `is_grads_batched` passes tensors without storage.
        if gradient is not None and not (
            type(gradient) is Tensor and torch._C._has_storage(gradient)
        ):
            return False
    return True


def _readable(upstream: Outputs) -> Outputs:
    return [None if gradient is None else _kernels.readable(gradient) for gradient in upstream]


def _other_gradients(
    config: Config, inputs: Inputs, tape: Tensor, upstream: Outputs, wanted: Sequence[bool]
) -> list[Any]:
    create_graph = torch.is_grad_enabled()
    suits_operator = not (create_graph or config.ragged_batch or _context.is_transformed())
    if suits_operator and _context.is_observed():
        return _operators.backward(config, inputs, tape, upstream, wanted)

    # The layers run again on PyTorch's operators, whose gradients can be differentiated in turn.
    with torch.enable_grad():
        # Fresh views give partial derivatives, though h0 may itself depend on these weights.
        views = [t.view_as(t) if want else t for t, want in zip(inputs, wanted, strict=True)]
        outputs = _fallback.run_again(config, views, create_graph)
    used = [
        index
        for index, gradient in enumerate(upstream)
        if gradient is not None and outputs[index].requires_grad
    ]
    if not used:
        return [None] * len(inputs)
    found = torch.autograd.grad(
        [outputs[index] for index in used],
        [view for view, want in zip(views, wanted, strict=True) if want],
        [upstream[index] for index in used],
        create_graph=create_graph,
        allow_unused=True,
    )
    return _operators.spread(found, wanted)
