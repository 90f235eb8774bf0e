"""`scan` and `explain`. docs/own-cells.md is their manual; docs/architecture.md has the design."""

import functools
import warnings
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree as tree

from rondo import _native
from rondo.torch import _context
from rondo.torch._scan import capture, runner
from rondo.torch._scan.graph import UnsupportedError
from rondo.torch._scan.loop import loop

_KEPT_KINDS = 256


class _Kind:
    """What is known of calls that are alike."""

    def __init__(self) -> None:
        self.capture = capture.Capture()
        # Both are by the module or the code behind a step.
        self.refusals: weakref.WeakKeyDictionary[Any, str] = weakref.WeakKeyDictionary()
        self.warned: weakref.WeakKeyDictionary[Any, str] = weakref.WeakKeyDictionary()


@functools.lru_cache(_KEPT_KINDS)
def _kind(*_: Hashable) -> _Kind:
    return _Kind()


def _kind_of(step: Any, tensors: Sequence[Tensor], *settings: Hashable) -> _Kind:
    forms = ((t.shape[-1:] if t.dim() > 1 else (), t.dtype, t.device) for t in tensors)
    modes = torch.is_grad_enabled(), torch._C._is_any_autocast_enabled()
    return _kind(capture.kind_of(step), *modes, *settings, *forms)


def _owner_of(step: Any) -> Any:
    owner = getattr(step, "__self__", step)
    return owner if isinstance(owner, torch.nn.Module) else getattr(step, "__code__", type(step))


def _checked(xs: Any, lengths: Any) -> tuple[list[Tensor], Tensor | None]:
    streams = [leaf for leaf in tree.tree_leaves(xs) if leaf is not None]
    if not streams or not all(isinstance(x, Tensor) and x.dim() > 0 for x in streams):
        raise TypeError(
            "scan: xs must be a tensor with the steps first, or a tuple, list or dict of such"
        )
    if any(x.shape[0] != streams[0].shape[0] for x in streams):
        raise ValueError(f"scan: xs have {[x.shape[0] for x in streams]} steps; all need the same")
    if lengths is None:
        return streams, None
    lengths = torch.as_tensor(lengths)
    if lengths.is_floating_point() or lengths.dim() != 1 or lengths.shape != streams[0].shape[1:2]:
        raise ValueError(
            f"scan: lengths is {lengths.dtype} {list(lengths.shape)}; it needs one integer for "
            f"each sequence of xs, which has shape {list(streams[0].shape)}"
        )
    return streams, lengths.long()


def _compiled(step: Any, init: Any, xs: Any, reverse: bool, lengths: Any, retries: bool) -> Any:
    """Raises `UnsupportedError`, with the kind of the call as a second argument."""
    streams, lengths = _checked(xs, lengths)
    states = [leaf for leaf in tree.tree_leaves(init) if isinstance(leaf, Tensor)]
    kind = _kind_of(
        step, (*states, *(x for x in streams if x.dim() != 2)), reverse, lengths is None
    )
    try:
        if streams[0].dim() < 2:
            raise UnsupportedError("the first tensor of xs has no axis for the batch")
        if not retries and kind.refusals and (why := kind.refusals.get(_owner_of(step))):
            raise UnsupportedError(why)
        return kind.capture(step, init, xs, lengths, reverse, "raise")
    except UnsupportedError as error:
        if isinstance(error, capture.UntraceableError):
            kind.refusals[_owner_of(step)] = str(error)
        raise UnsupportedError(str(error), kind) from None


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _scan_eagerly(
    step: Any, init: Any, xs: Any, reverse: bool, lengths: Any, fallback: bool
) -> Any:
    streams, lengths = _checked(xs, lengths)
    if lengths is not None and lengths.is_cpu and lengths.numel() and _context.is_eager():
        shortest, longest = map(int, lengths.aminmax())
        if shortest < 0 or longest > len(streams[0]):
            limits = f"{shortest} to {longest}; they must be from 0 to {len(streams[0])}"
            raise ValueError(f"scan: lengths run from {limits}")
    # Transforms and observers must see every operator, and an empty call has nothing to gain.
    if not _context.is_eager() or 0 in streams[0].shape[:2]:
        return loop(step, init, xs, reverse, lengths)
    try:
        return _compiled(step, init, xs, reverse, lengths, retries=not fallback)
    except UnsupportedError as error:
        why, kind = error.args
    if not fallback:
        raise _native.Error(f"scan: this step cannot be compiled: {why}")
    # A step that is simply wrong raises its own error here, before any warning.
    results = loop(step, init, xs, reverse, lengths)
    if kind.warned.get(_owner_of(step)) != why:
        kind.warned[_owner_of(step)] = why
        warnings.warn(f"rondo.torch.scan runs this step as a plain loop: {why}", stacklevel=4)
    return results


def scan(
    step: Callable[[Any, Any], tuple[Any, Any]],
    init: Any,
    xs: Any,
    *,
    reverse: bool = False,
    lengths: Tensor | Sequence[int] | None = None,
    fallback: bool = True,
) -> tuple[Any, Any]:
    """Runs `state, y = step(state, x)` over the steps of `xs`, as one compiled loop.

    Returns the final state and the stacked ys. The state, `xs` and y are each a tensor, or a tuple,
    list or dict of them; `xs` has the steps first, then the batch. Past its length, a sequence
    keeps its state and its y is zero. A step that cannot be compiled runs as a plain loop with a
    warning, or without `fallback` raises `rondo.Error`.
    """
    if torch.compiler.is_compiling():
        if _context.is_exporting() or _context.is_transformed():
            return loop(step, init, xs, reverse, _checked(xs, lengths)[1])
        if torch.compiler.is_dynamo_compiling() and _context.needs_full_graph():
            on_failure = "loop" if fallback else "raise"
            return capture.traced(step, init, xs, _checked(xs, lengths)[1], reverse, on_failure)  # type: ignore[no-any-return]
    return _scan_eagerly(step, init, xs, bool(reverse), lengths, fallback)  # type: ignore[no-any-return]


def explain(
    step: Callable[[Any, Any], tuple[Any, Any]],
    init: Any,
    xs: Any,
    *,
    reverse: bool = False,
    lengths: Tensor | Sequence[int] | None = None,
) -> str:
    """Says how `scan` would run this call, or why it would not compile it. It runs no step."""
    found: list[str] = []
    token = runner.explanations.set(found)
    try:
        _compiled(step, init, xs, bool(reverse), lengths, retries=True)
    except UnsupportedError as error:
        return f"not compiled: {error.args[0]}"
    except runner.ExplainedError:
        pass
    finally:
        runner.explanations.reset(token)
    return found[0]
