"""Calls the library on PyTorch's tensors, with PyTorch's memory, stream, threads and TF32 flags.

A *Cell's step takes less time on the device than here, so this file counts its microseconds.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import torch
from torch import Tensor
from torch._C._dynamo import guards

from rondo import _native
from rondo.torch._call import (
    FIRST_CONTROL,
    FIRST_WEIGHT,
    SPEC_FIELDS,
    Config,
    Inputs,
    Outputs,
    directions,
    is_masked,
    steps_and_batch,
)

# Gives a tape's bytes from x, the steps and the batch.
TapeSize: TypeAlias = Callable[[Config, Tensor, int, int], int]
# Makes an uninitialised tensor from its shape, its strides and its type.
Empty: TypeAlias = Callable[[tuple[int, ...], tuple[int, ...], torch.dtype], Tensor]

# What Inductor's code allocates with. They skip the dispatcher, and take a fifth of its time.
_empty_on_cpu: Empty = guards._empty_strided_cpu  # type: ignore[attr-defined]
_empty_on_current_gpu: Empty = guards._empty_strided_cuda  # type: ignore[attr-defined]

_CACHED_SPECS = 1024
_spec = functools.lru_cache(_CACHED_SPECS)(_native.Spec)


@functools.lru_cache(_CACHED_SPECS)
def _tape_terms(fields: tuple[Any, ...], dtype: torch.dtype, on_gpu: bool) -> tuple[int, ...]:
    base, longer, wider, both = (
        _native.tape_bytes(_spec(*fields), steps, batch, dtype, on_gpu)
        for steps, batch in ((1, 1), (2, 1), (1, 2), (2, 2))
    )
    return base, longer - base, wider - base, both - longer - wider + base


def tape_bytes(config: Config, x: Tensor, steps: int, batch: int) -> int:
    """It is linear in steps and in batch, and spelled out so that those may be symbols."""
    if config.ragged_batch:
        spec = _spec(*config[:SPEC_FIELDS])
        return _native.ragged_tape_bytes(spec, steps, config.ragged_batch, x.dtype, x.is_cuda)
    base, per_step, per_sequence, per_both = _tape_terms(config[:SPEC_FIELDS], x.dtype, x.is_cuda)
    return base + (steps - 1) * per_step + (batch - 1) * (per_sequence + (steps - 1) * per_both)


def exact_tape_bytes(config: Config, x: Tensor, steps: int, batch: int) -> int:
    """It may be less, but no tracer can follow it. Only 16-bit layers on a GPU tape lightly."""
    if config.ragged_batch or not x.is_cuda or x.element_size() != 2:
        return tape_bytes(config, x, steps, batch)
    spec, drops = _spec(*config[:SPEC_FIELDS]), config.recurrent_dropout > 0
    return _native.exact_tape_bytes(spec, steps, batch, x.dtype, x.get_device(), drops)


def is_within_limits(config: Config, x: Tensor) -> bool:
    try:
        spec = _spec(*config[:SPEC_FIELDS])
        _native.tape_bytes(spec, *steps_and_batch(config, x), x.dtype, x.is_cuda)
    except _native.Error:
        return False
    return True


def empty_on(device: torch.device) -> Empty:
    """The slower way, which serves any device, and fake tensors."""
    return lambda shape, strides, dtype: torch.empty_strided(
        shape, strides, dtype=dtype, device=device
    )


def empty_outputs(
    config: Config, x: Tensor, keeps_tape: bool, empty: Empty, size: TapeSize = tape_bytes
) -> tuple[Any, ...]:
    """y, h, c, cells and the tape."""
    hidden, dtype = config.hidden, x.dtype
    h = c = cells = tape = None
    if config.one_step:
        steps, batch = 1, x.shape[0]
        y = empty((batch, hidden), (hidden, 1), dtype)
        if config.cell == "lstm":
            c = empty((batch, hidden), (hidden, 1), dtype)
    else:
        steps, batch, _ = x.shape
        both, width = directions(config), config.projection or hidden
        chains, sequences = config.layers * both, config.ragged_batch or batch
        y = empty((steps, batch, both * width), (batch * both * width, both * width, 1), dtype)
        h = empty((chains, sequences, width), (sequences * width, width, 1), dtype)
        if config.cell == "lstm":
            c = empty((chains, sequences, hidden), (sequences * hidden, hidden, 1), dtype)
        if config.return_cells:
            cells = _empty_contiguous((steps, batch, both * hidden), dtype, empty)
    if keeps_tape:
        tape = empty((size(config, x, steps, batch),), (1,), torch.uint8)
    return y, h, c, cells, tape


def empty_gradients(tensors: Sequence[Any], wanted: Sequence[bool], empty: Empty) -> list[Any]:
    return [
        _empty_contiguous(tuple(tensor.shape), tensor.dtype, empty) if want else None
        for tensor, want in zip(tensors, wanted, strict=True)
    ]


def _empty_contiguous(shape: tuple[int, ...], dtype: torch.dtype, empty: Empty) -> Tensor:
    if len(shape) == 2:
        return empty(shape, (shape[1], 1), dtype)
    return empty(shape, (1,) if len(shape) == 1 else (shape[1] * shape[2], shape[2], 1), dtype)


def is_readable(tensor: Tensor | None) -> bool:
    """PyTorch negates and zeroes some tensors lazily, and allows any address."""
    return tensor is None or not (
        tensor.is_neg() or tensor._is_zerotensor() or tensor.data_ptr() % tensor.element_size()
    )


def readable(tensor: Any) -> Any:
    if is_readable(tensor):
        return tensor
    return torch.zeros_like(tensor) if tensor._is_zerotensor() else tensor.clone()


def stream_of(x: Tensor) -> int:
    return torch._C._cuda_getCurrentRawStream(x.get_device()) if x.is_cuda else 0


def _environment(config: Config, x: Tensor) -> tuple[Empty, bool, int, int, Any]:
    """The way to allocate, then the library's tf32, stream, threads and allocator."""
    if not x.is_cuda:
        return _empty_on_cpu, False, 0, torch.get_num_threads(), None
    index = x.get_device()
    empty = _empty_on_current_gpu if index == torch._C._cuda_getDevice() else empty_on(x.device)
    # PyTorch's layers follow cuDNN's flag. Its cells are matrix products, and follow theirs.
    flag = "matmul" if config.one_step or not torch._C._get_cudnn_enabled() else "rnn"
    tf32 = x.dtype is torch.float32 and torch._C._get_fp32_precision_getter("cuda", flag) == "tf32"
    stream = torch._C._cuda_getCurrentRawStream(index)
    return empty, tf32, stream, 0, lambda size: empty((size,), (1,), torch.uint8)


def forward(
    config: Config, inputs: Inputs, train: bool, size: TapeSize = tape_bytes
) -> tuple[Outputs, Tensor | None]:
    """The outputs, and the tape if `train` is set."""
    x, dropout, recurrent_dropout = inputs[0], config.dropout, config.recurrent_dropout
    empty, tf32, stream, threads, allocate = _environment(config, x)
    # The library applies dropout only where it keeps a tape.
    results = empty_outputs(config, x, train or dropout > 0 or recurrent_dropout > 0, empty, size)
    _native.forward_into(
        _spec(*config[:SPEC_FIELDS]),
        (*inputs, *results),
        config.one_step,
        config.ragged_batch > 0,
        dropout,
        recurrent_dropout,
        tf32,
        stream,
        threads,
        allocate,
    )
    return results[:-1], results[-1] if train else None


def backward(
    config: Config,
    inputs: Inputs,
    tape: Tensor,
    upstream: Outputs,
    wanted: Sequence[bool],
    sums: list[Any] | None = None,
) -> list[Any]:
    """A gradient for each of `inputs` that is wanted, and None for the others.

    If `sums` are given, the weights' gradients are added to them, and they are returned.
    """
    x = inputs[0]
    empty, tf32, stream, threads, allocate = _environment(config, x)
    if sums is None:
        gradients = empty_gradients(inputs, wanted, empty)
    else:
        gradients = empty_gradients(inputs[:FIRST_WEIGHT], wanted[:FIRST_WEIGHT], empty) + sums
    _native.backward_into(
        _spec(*config[:SPEC_FIELDS]),
        (
            x,
            *inputs[FIRST_WEIGHT:],
            tape,
            inputs[FIRST_CONTROL] if config.ragged_batch else None,
            *upstream,
            *gradients[:FIRST_CONTROL],
            *gradients[FIRST_WEIGHT:],
        ),
        config.one_step,
        is_masked(config, inputs),
        sums is not None,
        config.dropout,
        config.recurrent_dropout,
        tf32,
        stream,
        threads,
        allocate,
    )
    return gradients


def dropout_mask(seed: Tensor, shape: Sequence[int], rate: float, layer: int | None) -> Tensor:
    """The factors that the kernels draw from `seed`: after `layer`, or the recurrent ones."""
    mask = torch.empty(shape, dtype=torch.float32, device=seed.device)
    if layer is None:
        _native.recurrent_dropout_mask(mask, rate, seed, stream_of(seed))
    else:
        _native.dropout_mask(mask, rate, seed, layer, stream_of(seed))
    return mask
