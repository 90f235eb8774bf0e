"""The plain loop, which is what `scan` means."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree as tree

from rondo.torch._scan.graph import batch_axis


def is_running(lengths: Tensor, steps: int, device: torch.device) -> Tensor:
    """[steps, batch]"""
    return torch.arange(steps, device=device)[:, None] < lengths.to(device)


def where_running(running: Tensor, new: Any, old: Any) -> Any:
    """`running` ends with the batch; any axes before that lead `new` too."""
    if not isinstance(new, Tensor):
        return new
    lead = running.dim() - 1
    axis = batch_axis(new.shape[lead:], running.shape[-1])
    if axis is None:
        raise ValueError(
            f"scan: with lengths, each state and each y needs an axis of the batch's size "
            f"{running.shape[-1]}; one has shape {list(new.shape[lead:])}"
        )
    shape = [*running.shape[:-1], *[1] * (new.dim() - lead)]
    shape[lead + axis] = running.shape[-1]
    return torch.where(running.view(shape), new, new.new_zeros(()) if old is None else old)


def loop(
    step: Callable[..., Any], state: Any, xs: Any, reverse: bool, lengths: Tensor | None
) -> tuple[Any, Any]:
    leaves, structure = tree.tree_flatten(xs)
    first = next(leaf for leaf in leaves if leaf is not None)
    steps = first.shape[0]
    if steps == 0:
        # Only a step can tell the shape of y.
        blank = tree.tree_map_only(Tensor, lambda x: x.new_zeros(x.shape[1:]), xs)
        return state, tree.tree_map_only(Tensor, lambda y: y[None][:0], step(state, blank)[1])
    by_step = [[None] * steps if leaf is None else leaf.unbind(0) for leaf in leaves]
    running = None if lengths is None else is_running(lengths, steps, first.device)
    ys: list[Any] = [None] * steps
    for t in reversed(range(steps)) if reverse else range(steps):
        new_state, ys[t] = step(state, tree.tree_unflatten([x[t] for x in by_step], structure))
        if running is not None:
            now = running[t]
            new_state = tree.tree_map(lambda a, b: where_running(now, a, b), new_state, state)  # noqa: B023
        state = new_state
    stacked = tree.tree_map(lambda *y: None if y[0] is None else torch.stack(y), *ys)
    if running is not None:
        stacked = tree.tree_map(lambda y: where_running(running, y, None), stacked)
    return state, stacked
