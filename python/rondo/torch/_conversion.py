"""Swaps the class of modules in place, which keeps their parameters, hooks and mode."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

from torch import nn
from torch.nn.utils import parametrize

from rondo.torch._cells import GRUCell, LSTMCell, RNNCell
from rondo.torch._dropin import DropIn
from rondo.torch._layers import GRU, LSTM, RNN

Model = TypeVar("Model", bound=nn.Module)

_OURS: dict[Any, Any] = {
    nn.LSTM: LSTM,
    nn.GRU: GRU,
    nn.RNN: RNN,
    nn.LSTMCell: LSTMCell,
    nn.GRUCell: GRUCell,
    nn.RNNCell: RNNCell,
}
_THEIRS = {ours: theirs for theirs, ours in _OURS.items()}


def convert(model: Model) -> Model:
    """Makes every recurrent module of `model` run on rondo, in place, and returns `model`.

    A subclass that has its own `forward` is left alone.
    """
    for module in model.modules():
        if not isinstance(module, DropIn):
            _swap_class(module, _converted_class)
    return model


def revert(model: Model) -> Model:
    """Undoes `convert`, for tools that look for `torch.nn`'s exact classes."""
    modules = [module for module in model.modules() if isinstance(module, DropIn)]
    if any(getattr(module, "recurrent_dropout", 0) for module in modules):
        raise ValueError("a module has recurrent_dropout, which torch.nn lacks; set it to 0 first")
    for module in modules:
        _swap_class(module, lambda cls: _THEIRS.get(cls, vars(cls).get("_converted_from", cls)))
    return model


def _swap_class(module: nn.Module, replace: Callable[[Any], Any]) -> None:
    old = parametrize.type_before_parametrizations(module)
    new = replace(old)
    if new is old:
        return
    if parametrize.is_parametrized(module):
        # PyTorch keeps parametrised weights as properties of a class directly above the real one.
        new = type(f"Parametrized{new.__name__}", (new,), dict(vars(type(module))))
    module.__class__ = new


def _converted_class(cls: Any) -> Any:
    for theirs, ours in _OURS.items():
        if issubclass(cls, theirs) and cls.forward is theirs.forward:
            return ours if cls is theirs else _converted_subclass(cls, ours)
    return cls


@functools.cache
def _converted_subclass(cls: type, ours: type) -> type:
    """Keeps a subclass's own methods. It has no importable name, so it pickles by its origin."""

    def reduce(self: Any, protocol: int) -> tuple[Any, ...]:
        return _new_converted, (cls,), self.__getstate__()

    return type(cls.__name__, (cls, ours), {"_converted_from": cls, "__reduce_ex__": reduce})


def _new_converted(cls: type) -> nn.Module:
    return object.__new__(_converted_class(cls))
