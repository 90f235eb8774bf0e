"""Runs a program's loop on PyTorch's tensors, with its gradient, eagerly or as an operator."""

import functools
import json
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from rondo import _native
from rondo.torch import _context, _kernels
from rondo.torch._scan import replay
from rondo.torch._scan.layout import Layout, Settings

# Arguments of `OwnCall.choose_plan`, for tests and experiments.
PLAN_CHOICE: dict[str, Any] = {}


class Kernel:
    def __init__(self, text: str) -> None:
        self.text = text
        self.layout = layout = Layout(**json.loads(text))
        self.cell = _native.OwnCell(layout.instructions, layout.widths, layout.input, layout.heads)
        self.dtype = getattr(torch, layout.dtype)
        self.output_types = [getattr(torch, name) for name in layout.output_types]

    def call(self, settings: Settings, like: Tensor, masked: bool) -> _native.OwnCall:
        """`like` is any state."""
        gpu = like.get_device()
        tf32 = gpu >= 0 and torch._C._get_fp32_precision_getter("cuda", "matmul") == "tf32"
        call = _native.OwnCall(
            *(settings.steps, like.shape[0], self.dtype, gpu, settings.reverse, masked),
            *(tf32 and self.dtype is torch.float32, settings.numbers),
            *(_kernels.stream_of(like), torch.get_num_threads()),
        )
        if PLAN_CHOICE:
            call.choose_plan(**PLAN_CHOICE)
        return call

    def tape_bytes(self, steps: int, like: Tensor) -> int:
        """It is linear in the steps, and spelled out so that those may be a symbol."""
        sizes = int(like.shape[0]), self.dtype, 0 if like.is_cuda else -1
        one, two = (
            self.cell.tape_bytes(_native.OwnCall(count, *sizes, False, False, False, [], 0, 1))
            for count in (1, 2)
        )
        return one + (steps - 1) * (two - one)

    def empty_results(self, steps: int, tensors: Sequence[Tensor]) -> list[Tensor]:
        """The final states, and then the outputs."""
        states = tensors[-self.layout.states :]
        like, outputs = states[0], zip(self.layout.output_units, self.output_types, strict=True)
        results = [state.new_empty(state.shape) for state in states]
        return results + [like.new_empty((steps, like.shape[0], n), dtype=t) for n, t in outputs]

    def forward(
        self, settings: Settings, lengths: Tensor | None, tensors: Sequence[Tensor], train: bool
    ) -> list[Tensor]:
        """The results, and in training the tape after them."""
        like, states = tensors[-1], self.layout.states
        call = self.call(settings, like, lengths is not None)
        results = self.empty_results(settings.steps, tensors)
        tape = like.new_empty(self.cell.tape_bytes(call), dtype=torch.uint8) if train else None
        operands = self.layout.operands([_kernels.readable(tensor) for tensor in tensors])
        written = results[:states], results[states:]
        self.cell.forward(call, operands, lengths, written, tape, _allocator(like))
        return results if tape is None else [*results, tape]

    def backward(
        self,
        settings: Settings,
        lengths: Tensor | None,
        tensors: Sequence[Tensor],
        tape: Tensor,
        upstream: Sequence[Tensor | None],
        wanted: Sequence[bool],
    ) -> list[Any]:
        like, states = tensors[-1], self.layout.states
        gradients = _empty_gradients(tensors, wanted)
        upstream = [_kernels.readable(gradient) for gradient in upstream]
        self.cell.backward(
            self.call(settings, like, lengths is not None),
            self.layout.operands([_kernels.readable(tensor) for tensor in tensors]),
            tape,
            (upstream[:states], upstream[states:]),
            self.layout.operands(gradients),
            _allocator(like),
        )
        return gradients

    def run(self, settings: Settings, lengths: Tensor | None, tensors: list[Tensor]) -> Any:
        train = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)
        if _context.is_observed():
            results = _forward_operator(tensors, lengths, train, self.text, *settings)
            return results[:-1] if train else results
        if not train:
            return self.forward(settings, lengths, tensors, False)
        return _Loop.apply(self, settings, lengths, *tensors)  # type: ignore[no-untyped-call]


kernel_of = functools.lru_cache(256)(Kernel)


def _allocator(like: Tensor) -> Any:
    return (lambda size: like.new_empty(size, dtype=torch.uint8)) if like.is_cuda else None


def _empty_gradients(tensors: Sequence[Tensor], wanted: Sequence[bool]) -> list[Any]:
    return [t.new_empty(t.shape) if want else None for t, want in zip(tensors, wanted, strict=True)]


class _Loop(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, kernel: Kernel, settings: Settings, lengths: Any, *tensors: Any) -> Any:
        *results, tape = kernel.forward(settings, lengths, tensors, True)
        _save(ctx, kernel, settings, (tape, lengths, *tensors))
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, *upstream: Any) -> tuple[Any, ...]:
        return None, None, None, *_gradients(ctx, upstream, ctx.needs_input_grad[3:])


def _save(ctx: Any, kernel: Kernel, settings: Settings, tensors: Sequence[Any]) -> None:
    ctx.kernel, ctx.settings = kernel, settings
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(*tensors)


def _gradients(ctx: Any, upstream: Sequence[Any], wanted: Sequence[bool]) -> list[Any]:
    tape, lengths, *tensors = ctx.saved_tensors
    kernel, settings = ctx.kernel, ctx.settings
    is_plain = not torch.is_grad_enabled() and not _context.is_transformed()
    if is_plain and _context.is_observed():
        found = iter(
            _backward_operator(tensors, lengths, tape, upstream, wanted, kernel.text, *settings)
        )
        return [next(found) if want else None for want in wanted]
    # `is_grads_batched` passes tensors without storage.
    if is_plain and all(it is None or torch._C._has_storage(it) for it in upstream):
        return kernel.backward(settings, lengths, tensors, tape, upstream, wanted)  # type: ignore[no-any-return]
    return replay.gradients(kernel.layout, settings, lengths, tensors, upstream, wanted)


_SETTINGS = "str kernel, SymInt steps, bool reverse, float[] numbers"


@torch.library.custom_op(
    "rondo::scan",
    mutates_args=(),
    schema=f"(Tensor[] tensors, Tensor? lengths, bool train, {_SETTINGS}) -> Tensor[]",
)
def _forward_operator(tensors: Any, lengths: Any, train: bool, text: str, *settings: Any) -> Any:
    return kernel_of(text).forward(Settings(*settings), lengths, tensors, train)


@_forward_operator.register_fake
def _forward_shapes(tensors: Any, _: Any, train: bool, text: str, steps: int, *__: Any) -> Any:
    kernel, like = kernel_of(text), tensors[-1]
    tape = [like.new_empty(kernel.tape_bytes(steps, like), dtype=torch.uint8)] if train else []
    return kernel.empty_results(steps, tensors) + tape


@torch.library.custom_op(
    "rondo::scan_backward",
    mutates_args=(),
    schema="(Tensor[] tensors, Tensor? lengths, Tensor tape, Tensor?[] upstream, bool[] wanted, "
    f"{_SETTINGS}) -> Tensor[]",
)
def _backward_operator(*arguments: Any) -> list[Tensor]:
    tensors, lengths, tape, upstream, wanted, text, *settings = arguments
    found = kernel_of(text).backward(Settings(*settings), lengths, tensors, tape, upstream, wanted)
    return [gradient for gradient in found if gradient is not None]


@_backward_operator.register_fake
def _backward_shapes(*arguments: Any) -> list[Tensor]:
    return [it for it in _empty_gradients(arguments[0], arguments[4]) if it is not None]


def _save_for_operator(ctx: Any, inputs: Sequence[Any], output: list[Tensor]) -> None:
    tensors, lengths, _, text, *settings = inputs
    _save(ctx, kernel_of(text), Settings(*settings), (output[-1], lengths, *tensors))


def _operator_backward(ctx: Any, upstream: list[Any]) -> tuple[Any, ...]:
    gradients = _gradients(ctx, upstream[:-1], ctx.needs_input_grad[0])
    # An empty list of numbers counts as one of tensors.
    return gradients, *([] if it == [] else None for it in ctx.needs_input_grad[1:])


_forward_operator.register_autograd(_operator_backward, setup_context=_save_for_operator)
