"""Says which elements of a tensor a vector of units is, and follows that through views."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from rondo.torch._scan.graph import Node

Integers: TypeAlias = NDArray[np.int64]


class IrregularError(Exception):
    """The sequences do not lie alike, as they do not once a step has mixed them."""


class MixedError(Exception):
    """The units come from several tensors. Those with the same label come from one."""

    def __init__(self, labels: Integers) -> None:
        self.labels = labels


@dataclass(frozen=True, eq=False)
class Places:
    """Unit u of sequence s is element `first[u] + s * stride[u]`, counted in row-major order.

    In a matrix, the units are the rows and the columns take the place of the sequences.
    """

    first: Integers
    stride: Integers
    count: int

    def __len__(self) -> int:
        return len(self.first)

    def __getitem__(self, units: Any) -> "Places":
        return Places(self.first[units], self.stride[units], self.count)

    @cached_property
    def key(self) -> tuple[bytes, bytes, int]:
        return self.first.tobytes(), self.stride.tobytes(), self.count

    def coordinates(self, shape: Sequence[int]) -> Integers:
        """[end, axis, unit]: those of the first and of the last sequence.

        Those between them change evenly, so a check of both ends holds for every sequence.
        """
        if not shape:
            return np.zeros((2, 0, len(self)), np.int64)
        first = np.array(np.unravel_index(self.first, shape))
        if self.count == 1:
            return np.stack([first, first])
        second = np.array(np.unravel_index(self.first + self.stride, shape))
        last = first + (self.count - 1) * (second - first)
        if (last < 0).any() or (last >= np.array(shape)[:, None]).any():
            raise IrregularError
        return np.stack([first, last])

    def moved(self, coordinates: Integers, shape: Sequence[int]) -> "Places":
        """The same units and sequences, at `coordinates` of another tensor."""
        first, last = np.einsum("eau,a->eu", coordinates, strides_of(shape))
        return Places(first, (last - first) // max(self.count - 1, 1), self.count)

    def broadcast_from(self, shape: Sequence[int], own_shape: Sequence[int]) -> "Places":
        if tuple(shape) == tuple(own_shape):
            return self
        coordinates = self.coordinates(own_shape)[:, len(own_shape) - len(shape) :]
        return self.moved(coordinates * (np.array(shape, np.int64) > 1)[:, None], shape)


def strides_of(shape: Sequence[int]) -> Integers:
    return np.array([math.prod(shape[axis + 1 :]) for axis in range(len(shape))], np.int64)


def offsets_along(shape: Sequence[int], axes: Sequence[int]) -> Integers:
    """Of all elements whose other coordinates are 0."""
    offsets = np.zeros(1, np.int64)
    for axis in sorted(axes):
        offsets = (offsets[:, None] + np.arange(shape[axis]) * strides_of(shape)[axis]).ravel()
    return offsets


def whole(shape: Sequence[int], batch_axis: int) -> Places:
    first = offsets_along(shape, [axis for axis in range(len(shape)) if axis != batch_axis])
    stride = strides_of(shape)[batch_axis] if shape[batch_axis] > 1 else 0
    return Places(first, np.full_like(first, stride), shape[batch_axis])


def joined(parts: Sequence[Places]) -> Places:
    first, stride = zip(*((part.first, part.stride) for part in parts), strict=True)
    return Places(np.concatenate(first), np.concatenate(stride), parts[0].count)


def _one_label(labels: Integers) -> int:
    """`labels` is [end, unit]."""
    if (labels[0] != labels[1]).any():
        raise IrregularError
    if (labels[0] != labels[0, 0]).any():
        raise MixedError(labels[0])
    return int(labels[0, 0])


# Each turns the coordinates in a view into those in its source, and returns both.
Source: TypeAlias = tuple[Node, Integers]


def _permute(at: Integers, x: Node, axes: Sequence[int]) -> Source:
    return x, at[:, np.argsort([axis % len(axes) for axis in axes])]


def _transpose(at: Integers, x: Node, first: int = 0, second: int = -1) -> Source:
    at[:, [first, second]] = at[:, [second, first]]
    return x, at


def _slice(at: Integers, x: Node, axis: int = 0, *bounds: Any) -> Source:
    start, _, step = slice(*(*bounds, None, None)[:3]).indices(x.shape[axis])
    at[:, axis] = start + at[:, axis] * step
    return x, at


def _select(at: Integers, x: Node, axis: int, index: int) -> Source:
    return x, np.insert(at, axis % len(x.shape), index % x.shape[axis], axis=1)


def _wrapped(at: Integers, sizes: Any) -> Integers:
    if (at[0] // sizes != at[1] // sizes).any():
        raise IrregularError
    return at % sizes  # type: ignore[no-any-return]


def _repeat(at: Integers, x: Node, *_: Any, **__: Any) -> Source:
    """It serves `expand` too, which repeats axes of size 1."""
    sizes = np.array(x.shape, np.int64)[:, None]
    return x, _wrapped(at[:, at.shape[1] - len(x.shape) :] * (sizes > 1), sizes)


def _flip(at: Integers, x: Node, axes: Sequence[int]) -> Source:
    for axis in axes:
        at[:, axis] = x.shape[axis] - 1 - at[:, axis]
    return x, at


def _roll(at: Integers, x: Node, shifts: Sequence[int], axes: Sequence[int] = ()) -> Source:
    if not axes:
        raise IrregularError
    for shift, axis in zip(shifts, axes, strict=True):
        at[:, axis] = _wrapped(at[:, axis] - shift, x.shape[axis])
    return x, at


def _cat(at: Integers, parts: Sequence[Node], axis: int = 0) -> Source:
    parts = [part for part in parts if part.size > 0]
    starts = np.cumsum([0, *(part.shape[axis] for part in parts)])
    index = _one_label(np.searchsorted(starts, at[:, axis], side="right") - 1)
    at[:, axis] -= starts[index]
    return parts[index], at


def _slice_scatter(at: Integers, x: Node, part: Node, axis: int = 0, *bounds: Any) -> Source:
    start, end, step = slice(*(*bounds, None, None)[:3]).indices(x.shape[axis])
    along = at[:, axis]
    # A slice may lie between the two ends, so it must not be one of some sequences.
    if (along[0] != along[1]).any() and (start, end, step) != (0, x.shape[axis], 1):
        raise IrregularError
    is_inside = (along >= start) & (along < end) & ((along - start) % step == 0)
    if not _one_label(is_inside.astype(np.int64)):
        return x, at
    at[:, axis] = (along - start) // step
    return part, at


def _select_scatter(at: Integers, x: Node, part: Node, axis: int, index: int) -> Source:
    index %= x.shape[axis]
    source, at = _slice_scatter(at, x, part, axis, index, index + 1)
    return source, np.delete(at, axis, axis=1) if source is part else at


_KEEP_ORDER = {
    *("view", "_unsafe_view", "reshape", "_reshape_alias", "squeeze", "unsqueeze"),
    *("alias", "clone", "lift_fresh", "lift_fresh_copy"),
}
_REARRANGE: dict[str, Callable[..., Source]] = {
    "permute": _permute,
    "transpose": _transpose,
    "t": _transpose,
    "slice": _slice,
    "select": _select,
    "expand": _repeat,
    "repeat": _repeat,
    "flip": _flip,
    "roll": _roll,
    "cat": _cat,
    "slice_scatter": _slice_scatter,
    "select_scatter": _select_scatter,
}


def is_view(node: Node) -> bool:
    """It only picks elements of other tensors."""
    if node.name in _KEEP_ORDER:
        return bool(node.args[0].dtype == node.dtype)
    return node.name in _REARRANGE


def source_of(view: Node, places: Places) -> tuple[Node, Places]:
    if view.name in _KEEP_ORDER or not view.shape:
        source = view.args[0]
        if view.name in _KEEP_ORDER or source.size == 1:
            return source, places
    source, at = _REARRANGE[view.name](places.coordinates(view.shape), *view.args, **view.kwargs)
    return source, places.moved(at, source.shape)


def innermost(node: Node, places: Places) -> tuple[Node, Places]:
    """Follows views for as long as all units stay together."""
    while is_view(node):
        try:
            node, places = source_of(node, places)
        except (IrregularError, MixedError):
            break
    return node, places
