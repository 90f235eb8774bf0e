"""Runs the parts of a step that lie outside the loop, in PyTorch, for all steps at once."""

import itertools
import math
from collections.abc import Callable, Collection, Sequence
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor

from rondo.torch._scan.graph import CustomGradient, Node, Role, ancestors
from rondo.torch._scan.places import Integers, Places

Known: TypeAlias = dict[Node, Any]

# A traced tensor is contiguous, and a real one need not be.
_RESHAPES = ("view", "_unsafe_view", "_reshape_alias")


def _compute(nodes: Sequence[Node], known: Known) -> None:
    def filled(item: Any) -> Any:
        if isinstance(item, (list, tuple)):
            return [filled(each) for each in item]
        return known[item] if isinstance(item, Node) else item

    for node in nodes:
        if node.name == "custom":
            custom, value = node.args[:2]
            inputs = filled([*node.args[2:], *_read_in_backward(custom)])
            known[node] = _Custom.apply(custom, known[value], *inputs)  # type: ignore[no-untyped-call]
        elif node.name in _RESHAPES and node.args[0].dtype == node.dtype:
            known[node] = known[node.args[0]].reshape(node.shape)
        else:
            assert node.op is not None
            known[node] = node.op(
                *filled(node.args), **{k: filled(v) for k, v in node.kwargs.items()}
            )


def _backward_nodes(custom: CustomGradient) -> list[Node]:
    gradients = [node for node in custom.gradients if node is not None]
    return ancestors(gradients, lambda node: node.role is not Role.GRADIENT)


def _read_in_backward(custom: CustomGradient) -> list[Node]:
    return [node for node in _backward_nodes(custom) if node.role is not Role.GRADIENT]


class _Custom(torch.autograd.Function):
    """A user's autograd function, from its traced backward, in a form that `vmap` can take."""

    generate_vmap_rule = True

    @staticmethod
    def forward(custom: CustomGradient, value: Tensor, *_: Any) -> Tensor:
        return value.clone()

    @staticmethod
    def setup_context(ctx: Any, inputs: Sequence[Any], output: Tensor) -> None:
        ctx.custom = inputs[0]
        ctx.save_for_backward(*inputs[2 + len(ctx.custom.gradients) :])

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Any, ...]:
        custom = ctx.custom
        known: Any = dict(zip(_read_in_backward(custom), ctx.saved_tensors, strict=True))
        known[custom.upstream] = upstream
        _compute([node for node in _backward_nodes(custom) if node not in known], known)
        gradients = [known.get(node) for node in custom.gradients]
        return None, None, *gradients, *[None] * len(ctx.saved_tensors)


def needed_for(results: Collection[Node], stops: Callable[[Node], bool]) -> list[Node]:
    """Like `ancestors`, with what custom backward functions read too."""
    nodes = ancestors(results, stops)
    customs = [node.args[0] for node in nodes if node.name == "custom" and not stops(node)]
    more = {node for custom in customs for node in _read_in_backward(custom)} - set(nodes)
    return needed_for([*nodes, *more], stops) if more else nodes


class Outer:
    """Computes `results` from `given`. Tensors that are not fixed have the steps first."""

    def __init__(self, results: Collection[Node], given: Collection[Node]) -> None:
        self.nodes = [node for node in needed_for(results, given.__contains__) if node not in given]
        self._fixed = [node for node in self.nodes if node.role is Role.FIXED]
        self.by_step = [node for node in self.nodes if node.role is not Role.FIXED]
        read = needed_for(self.by_step, lambda node: node in given or node.role is Role.FIXED)
        self._mapped = [node for node in read if node in given and node.role is not Role.FIXED]
        self._stacked = [node for node in self.by_step if node in results]
        self.provides = {*self._fixed, *self._stacked}

    def run(self, known: Known, any_stream: Tensor) -> None:
        _compute(self._fixed, known)
        if not self.by_step:
            return

        def one_step(_: Tensor, *tensors: Tensor) -> list[Tensor]:
            own = known | dict(zip(self._mapped, tensors, strict=True))
            _compute(self.by_step, own)
            return [own[node] for node in self._stacked]

        all_steps = torch.vmap(one_step, randomness="different")
        results = all_steps(any_stream, *(known[node] for node in self._mapped))
        known.update(zip(self._stacked, results, strict=True))


def _as_axes(offsets: Integers) -> list[tuple[int, int]] | None:
    """The size and the stride of each axis of a view with these offsets, if there is one."""
    if len(offsets) == 1:
        return []
    steps = np.diff(offsets)
    breaks = np.flatnonzero(steps != steps[0])
    size = int(breaks[0]) + 1 if len(breaks) else len(offsets)
    if len(offsets) % size or (np.diff(offsets.reshape(-1, size)) != steps[0]).any():
        return None
    outer = _as_axes(offsets[::size])
    return None if outer is None else [*outer, (size, int(steps[0]))]


def _as_view(axes: list[tuple[int, int]], start: int, size: int) -> Callable[..., Tensor] | None:
    """Picks such a view from flat tensors of `size` elements, by operators that autograd knows."""
    moving = sorted((i for i, (_, stride) in enumerate(axes) if stride), key=lambda i: -axes[i][1])
    pitches = [size, *(axes[i][1] for i in moving), 1]
    if any(inner <= 0 or outer % inner for outer, inner in itertools.pairwise(pitches)):
        return None
    nested = [outer // inner for outer, inner in itertools.pairwise(pitches)]
    starts = [int(index) for index in np.unravel_index(start, nested)]
    counts = [*(axes[i][0] for i in moving), 1]
    if any(first + count > room for first, count, room in zip(starts, counts, nested, strict=True)):
        return None
    slices: list[Any] = [
        slice(first, first + count) for first, count in zip(starts, counts, strict=True)
    ]
    order = [int(axis) for axis in np.argsort(moving)]

    def view(tensor: Tensor, lead: list[int]) -> Tensor:
        tensor = tensor.reshape(*lead, *nested)[(..., *slices)]
        tensor = tensor.permute(*range(len(lead)), *(len(lead) + i for i in order), -1)
        tensor = tensor.reshape(*lead, *(count if stride else 1 for count, stride in axes), 1)
        return tensor.expand(*lead, *(count for count, _ in axes), 1)

    return view


def taken(node: Node, places: Places, units_first: bool = False) -> Callable[[Tensor], Tensor]:
    """Returns a function that picks [count, units] from the node's tensor, or the transpose.

    It keeps any axis that leads the node's own.
    """
    shape = (len(places), places.count) if units_first else (places.count, len(places))
    stride, units = int(places.stride[0]), _as_axes(places.first)
    view, is_whole = None, False
    if units is not None and (places.stride == stride).all():
        counted = [(places.count, stride)] if places.count > 1 else []
        axes = units + counted if units_first else counted + units
        dense = [math.prod(size for size, _ in axes[i + 1 :]) for i in range(len(axes))]
        is_whole = math.prod(shape) == node.size and dense == [stride for _, stride in axes]
        view = _as_view(axes, int(places.first[0]), node.size)
    indices = None
    if view is None:
        grid = places.first[:, None] + np.arange(places.count) * places.stride[:, None]
        indices = OnDevice(torch.from_numpy(grid if units_first else grid.T).flatten())

    def take(tensor: Tensor) -> Tensor:
        lead = list(tensor.shape[: tensor.dim() - len(node.shape)])
        if is_whole and node.shape == shape:
            return tensor
        if indices is not None:
            tensor = tensor.reshape(*lead, -1).index_select(-1, indices.beside(tensor))
        elif view is not None and not is_whole:
            tensor = view(tensor, lead)
        return tensor.reshape(*lead, *shape)

    return take


class OnDevice:
    """A small tensor of the plan's own. It is copied once, as a CUDA graph cannot hold a copy."""

    def __init__(self, tensor: Tensor) -> None:
        self._copies = {tensor.device: tensor}

    def beside(self, other: Tensor) -> Tensor:
        host = self._copies[torch.device("cpu")]
        if torch._guards.detect_fake_mode([other]) is not None:
            return torch.tensor(host.numpy(), device=other.device)
        if other.device not in self._copies:
            with torch.inference_mode(False):
                self._copies[other.device] = host.to(other.device)
        return self._copies[other.device]
