"""The two calls that mark where a step begins and ends in Dynamo's graph.

Dynamo runs them on fake tensors to learn the shapes. No real call reaches them.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def enter(states: Sequence[Tensor], xs: Sequence[Tensor]) -> tuple[Tensor, ...]:
    """The states and the xs of one step.

    After the first step a state has a gradient, and only then does Dynamo keep a custom backward.
    """
    fresh = (torch.empty_like(state, requires_grad=state.is_floating_point()) for state in states)
    return (*(state.clone() for state in fresh), *(x[0].clone() for x in xs))


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def leave(states: Sequence[Tensor], ys: Sequence[Tensor], x: Tensor, *_: Any) -> tuple[Tensor, ...]:
    """The final states, and the ys of all steps. The call's settings follow `x`."""
    stacked = (y.expand(x.shape[0], *y.shape).contiguous().clone() for y in ys)
    return (*(state.clone(memory_format=torch.contiguous_format) for state in states), *stacked)
