"""What the layers and the cells share."""

import copy
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from rondo.torch import _dispatch


class DropIn(nn.Module):
    """Stands before a `torch.nn` class among a module's bases."""

    def _current_weights(self, names: Sequence[str]) -> list[Any]:
        """Looked up at every call: pruning, weight_norm and functional_call all replace them."""
        own = self._parameters
        return [own[name] if name in own else getattr(self, name) for name in names]

    def _trace_as_leaf(self, input: Any, hx: Any, **options: Any) -> Any:
        """torch.fx steps into every module from outside torch.nn, unless it records itself."""
        if not isinstance(input, torch.fx.Proxy):
            name = type(self).__name__
            raise TypeError(f"{name}: the input is a {type(input).__name__}; it must be a tensor")
        tracer: Any = input.tracer
        return tracer.create_proxy("call_module", tracer.path_of_module(self), (input, hx), options)

    def __prepare_scriptable__(self) -> nn.Module:
        """torch.jit.script gets the `torch.nn` module, on the same parameters."""
        from rondo.torch._conversion import revert  # It imports this module.

        return revert(copy.copy(self))


def check_state(name: str, state: Tensor | None, shape: tuple[int, ...], x: Tensor) -> None:
    if state is None:
        return
    if state.shape != shape:
        raise RuntimeError(f"Expected {name} size {shape}, got {list(state.shape)}")
    if state.dtype is not x.dtype:
        wider = state.dtype is torch.float32 and x.dtype in (torch.float16, torch.bfloat16)
        if not wider and not _dispatch.is_autocast(x):
            raise RuntimeError(f"The {name} state is {state.dtype}, but the input is {x.dtype}")
