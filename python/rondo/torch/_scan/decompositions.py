"""Operators that the trace replaces by simpler ones, so that the lowering has few to know."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

Table = dict[str, Callable[..., Any]]


def _pieces(x: Tensor, sizes: Sequence[int], dim: int = 0) -> list[Tensor]:
    ends = itertools.accumulate(sizes)
    return [x.narrow(dim, end - size, size) for end, size in zip(ends, sizes, strict=True)]


def _split(x: Tensor, size: int, dim: int = 0) -> list[Tensor]:
    whole = x.shape[dim]
    return _pieces(x, [min(size, whole - start) for start in range(0, whole, size)], dim)


def _made(make: Callable[..., Tensor], takes_size: bool = False) -> Callable[..., Tensor]:
    """A tensor that is only like another does not depend on it."""

    def made(like: Tensor, *args: Any, dtype: Any = None, device: Any = None, **_: Any) -> Tensor:
        sizes = args if takes_size else (like.shape, *args)
        return make(*sizes, dtype=dtype or like.dtype, device=device or like.device)

    return made


def _chance(like: Tensor) -> Tensor:
    return torch.rand(like.shape, device=like.device)


def _dropout(x: Tensor, rate: float, train: bool | None) -> tuple[Tensor, Tensor]:
    kept = _chance(x) >= (0.0 if train is False else rate)
    scale = 1.0 if train is False else 0.0 if rate == 1 else 1 / (1 - rate)
    return x * kept * scale, kept


# These hold for arguments of any role.
ALWAYS: Table = {
    "split": _split,
    "unsafe_split": _split,
    "split_with_sizes": _pieces,
    "unsafe_split_with_sizes": _pieces,
    "unbind": lambda x, dim=0: [x.select(dim, i) for i in range(x.shape[dim])],
    "stack": lambda tensors, dim=0: torch.cat([x.unsqueeze(dim) for x in tensors], dim),
    "empty_like": _made(torch.zeros),
    "zeros_like": _made(torch.zeros),
    "ones_like": _made(torch.ones),
    "full_like": _made(torch.full),
    "rand_like": _made(torch.rand),
    "randn_like": _made(torch.randn),
    "new_empty": _made(torch.zeros, takes_size=True),
    "new_zeros": _made(torch.zeros, takes_size=True),
    "new_ones": _made(torch.ones, takes_size=True),
    "new_full": _made(torch.full, takes_size=True),
    "zero": _made(torch.zeros),
    "fill": lambda x, value: _made(torch.zeros)(x) + value,
    "copy": lambda x, source, *_: source.to(x.device, x.dtype).expand(x.shape),
    "native_dropout": _dropout,
    "bernoulli": lambda x, p=None, **_: (_chance(x) < (x if p is None else p)).to(x.dtype),
    "uniform": lambda x, low=0.0, high=1.0, **_: (low + (high - low) * _chance(x)).to(x.dtype),
    "normal_functional": lambda x, mean=0.0, std=1.0, **_: mean + std * _made(torch.randn)(x),
    "exponential": lambda x, rate=1.0, **_: (-torch.log1p(-_chance(x)) / rate).to(x.dtype),
}


def _normalised(x: Tensor, dims: Sequence[int], eps: float) -> tuple[Tensor, Tensor, Tensor]:
    wide = x.float()
    mean = wide.mean(list(dims), keepdim=True)
    scale = torch.rsqrt(wide.var(list(dims), correction=0, keepdim=True) + eps)
    return (wide - mean) * scale, mean, scale


def _affine(x: Tensor, weight: Any, bias: Any, like: Tensor, shape: Any = None) -> Tensor:
    if weight is not None:
        x = x * weight.view(shape or weight.shape)
    if bias is not None:
        x = x + bias.view(shape or bias.shape)
    return x.to(like.dtype)


def _layer_norm(x: Tensor, shape: Sequence[int], weight: Any, bias: Any, eps: float) -> Any:
    unit, mean, scale = _normalised(x, list(range(-len(shape), 0)), eps)
    return _affine(unit, weight, bias, x), mean, scale


def _group_norm(x: Tensor, weight: Any, bias: Any, *sizes: Any) -> Any:
    batch, channels, _, groups, eps = sizes
    unit, mean, scale = _normalised(x.reshape(batch, groups, -1), [2], eps)
    by_channel = (channels, *[1] * (x.dim() - 2))
    return _affine(unit.view(x.shape), weight, bias, x, by_channel), mean[..., 0], scale[..., 0]


def _rms_norm(x: Tensor, shape: Sequence[int], weight: Any, eps: float | None) -> Any:
    wide = x.float()
    squares = (wide * wide).mean(list(range(-len(shape), 0)), keepdim=True)
    scale = torch.rsqrt(squares + (torch.finfo(torch.float32).eps if eps is None else eps))
    return _affine(wide * scale, weight, None, x), scale


def _batch_norm(x: Tensor, weight: Any, bias: Any, mean: Any, variance: Any, *rest: Any) -> Any:
    if len(rest) == 3 and rest[0]:
        return NotImplemented  # In training, it mixes sequences.
    shape = (-1, *[1] * (x.dim() - 2))
    unit = (x - mean.view(shape)) * torch.rsqrt(variance + rest[-1]).view(shape)
    return _affine(unit, weight, bias, x, shape), torch.zeros(0), torch.zeros(0)


def _norm(x: Tensor, order: float = 2, dim: Any = None, keepdim: bool = False, **_: Any) -> Any:
    if order == 0 or math.isinf(order):
        return NotImplemented
    total = (x.float().abs() ** order).sum(dim, keepdim=keepdim)
    # PyTorch gives a norm of zero no gradient.
    is_zero = total == 0
    return (total.masked_fill(is_zero, 1) ** (1 / order)).masked_fill(is_zero, 0).to(x.dtype)


def _softmax(x: Tensor, dim: int, widens: bool, log: bool = False) -> Tensor:
    lowered = x.float() - x.detach().amax(dim, keepdim=True)
    total = lowered.exp().sum(dim, keepdim=True)
    result = lowered - total.log() if log else lowered.exp() / total
    return result if widens else result.to(x.dtype)


def _glu(x: Tensor, dim: int = -1) -> Tensor:
    value, gate = _split(x, x.shape[dim] // 2, dim)
    return value * gate.sigmoid()


def _log_sigmoid(x: Tensor) -> tuple[Tensor, Tensor]:
    # Both branches meet smoothly, so the gradient is right at zero too.
    is_low = x < 0
    return x.masked_fill(~is_low, 0) - torch.where(is_low, x, -x).exp().log1p(), x


def _mean_of(x: Tensor, dim: Any = None, *, keepdim: bool = False, **_: Any) -> Tensor:
    return x.mean(dim, keepdim=keepdim)


def _pad(x: Tensor, sizes: Sequence[int], value: float = 0) -> Tensor:
    for axis, (before, after) in enumerate(zip(sizes[::2], sizes[1::2], strict=True), 1):
        x = x.narrow(-axis, max(-before, 0), x.shape[-axis] + min(before, 0) + min(after, 0))
        edges = [list(x.shape), list(x.shape)]
        edges[0][-axis], edges[1][-axis] = max(before, 0), max(after, 0)
        x = torch.cat([x.new_full(edges[0], value), x, x.new_full(edges[1], value)], -axis)
    return x


# Before the loop, PyTorch's own operator is the quicker, so these apply only to a state's values.
ON_STATES: Table = {
    "native_layer_norm": _layer_norm,
    "native_group_norm": _group_norm,
    "_fused_rms_norm": _rms_norm,
    "native_batch_norm": _batch_norm,
    "_native_batch_norm_legit_no_training": _batch_norm,
    "linalg_vector_norm": _norm,
    "norm": _norm,
    "std": lambda *args, **kwargs: torch.var(*args, **kwargs).sqrt(),
    "var_mean": lambda *args, **kwargs: (torch.var(*args, **kwargs), _mean_of(*args, **kwargs)),
    "std_mean": lambda *args, **kwargs: (torch.std(*args, **kwargs), _mean_of(*args, **kwargs)),
    "_softmax": _softmax,
    "_log_softmax": lambda x, dim, widens: _softmax(x, dim, widens, log=True),
    "glu": _glu,
    "log_sigmoid_forward": _log_sigmoid,
    "constant_pad_nd": _pad,
    "mv": lambda matrix, vector: torch.mm(matrix, vector[:, None])[:, 0],
    "addmv": lambda bias, matrix, vector, beta=1, alpha=1: beta * bias + alpha * matrix.mv(vector),
}


def _lstm_cell(x: Tensor, state: Sequence[Tensor], *weights: Any) -> tuple[Tensor, Tensor]:
    i, f, g, o = sum(_products(x, state[0], *weights)).chunk(4, -1)  # type: ignore[union-attr]
    c = f.sigmoid() * state[1] + i.sigmoid() * g.tanh()
    return o.sigmoid() * c.tanh(), c


def _gru_cell(x: Tensor, h: Tensor, *weights: Any) -> Tensor:
    from_x, from_h = (product.chunk(3, -1) for product in _products(x, h, *weights))
    reset, update = (from_x[0] + from_h[0]).sigmoid(), (from_x[1] + from_h[1]).sigmoid()
    candidate = (from_x[2] + reset * from_h[2]).tanh()
    return candidate + update * (h - candidate)


def _products(x: Tensor, h: Tensor, *weights: Any) -> tuple[Tensor, Tensor]:
    """The weights are both matrices, and then the biases that there are."""
    return F.linear(x, *weights[0::2]), F.linear(h, *weights[1::2])


# PyTorch runs these in a different way on each device, and `enable` replaces them.
CELLS: dict[Any, Callable[..., Any]] = {
    torch.lstm_cell: _lstm_cell,
    torch.gru_cell: _gru_cell,
    torch.rnn_tanh_cell: lambda *args: torch.tanh(torch.add(*_products(*args))),
    torch.rnn_relu_cell: lambda *args: torch.relu(torch.add(*_products(*args))),
}
