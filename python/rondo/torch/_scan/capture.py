"""Has Dynamo find a step's graph. Its guards then decide when that graph has gone stale."""

import functools
import types
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, fx
from torch._dynamo import exc
from torch._dynamo.symbolic_convert import InstructionTranslator
from torch._higher_order_ops.wrap import dynamo_bypassing_wrapper
from torch.utils import _pytree as tree

from rondo.torch._scan import markers
from rondo.torch._scan.graph import UnsupportedError
from rondo.torch._scan.runner import all_steps
from rondo.torch._scan.trace import users_line

# By default, Dynamo does not notice a hook that is added later.
_guard_hooks = torch._dynamo.config._make_closure_patcher(skip_nnmodule_hook_guards=False)  # type: ignore[attr-defined]


@torch.compiler.assume_constant_result
def _python_draws() -> int:
    """Dynamo calls Python's `random` once for a graph, where the loop would at every step."""
    return len(InstructionTranslator.current_tx().output.random_calls)


@functools.cache
def _shapes_library() -> torch.library.Library:
    """Older versions of PyTorch cannot tell the shapes that `nn.GRUCell` gives on a GPU."""
    library = torch.library.Library("aten", "IMPL")  # type: ignore[no-untyped-call]

    def shapes(gates: Tensor, _: Tensor, h: Tensor, *__: Any) -> tuple[Tensor, Tensor]:
        return torch.empty_like(h), gates.new_empty(h.shape[0], 5 * h.shape[1])

    if not torch._C._dispatch_has_kernel_for_dispatch_key("aten::_thnn_fused_gru_cell", "Meta"):
        library.impl("_thnn_fused_gru_cell", shapes, "Meta")  # type: ignore[no-untyped-call]
    return library


@torch.compiler.assume_constant_result
def _teach_shapes() -> None:
    _shapes_library()


def _tensors(leaves: list[Any]) -> list[Tensor]:
    return [leaf for leaf in leaves if isinstance(leaf, Tensor)]


def _with_tensors(leaves: list[Any], structure: Any, tensors: Any) -> Any:
    remaining = iter(tensors)
    filled = [next(remaining) if isinstance(leaf, Tensor) else leaf for leaf in leaves]
    return tree.tree_unflatten(filled, structure)


def traced(step: Any, init: Any, xs: Any, lengths: Any, reverse: bool, on_failure: str) -> Any:
    """For Dynamo to trace. It holds one step, within an operator that allows no side effect."""
    states, state_structure = tree.tree_flatten(init)
    streams, x_structure = tree.tree_flatten(xs)
    count = len(_tensors(states))
    _teach_shapes()

    def one_step() -> Any:
        given = markers.enter(_tensors(states), _tensors(streams))
        draws = _python_draws()
        state, y = step(
            _with_tensors(states, state_structure, given[:count]),
            _with_tensors(streams, x_structure, given[count:]),
        )
        (new, structure), (ys, y_structure) = tree.tree_flatten(state), tree.tree_flatten(y)
        fault = ""
        if _python_draws() != draws:
            fault = "it draws from Python's random numbers"
        if any(leaf is not None and not isinstance(leaf, Tensor) for leaf in (*states, *new, *ys)):
            fault = "a state or a y holds something other than tensors"
        if [it is None for it in new] != [it is None for it in states] or _keys(state) != _keys(
            init
        ):
            fault = "it returns a state of another structure than it was given"
        first = _tensors(streams)[0]
        results = markers.leave(
            _tensors(new), _tensors(ys), first, lengths, reverse, on_failure, fault
        )
        return (
            _with_tensors(new, structure, results[: len(_tensors(new))]),
            _with_tensors(ys, y_structure, results[len(_tensors(new)) :]),
        )

    return dynamo_bypassing_wrapper(all_steps, one_step)


def _keys(state: Any) -> list[Any]:
    """Leaves are matched in order, so dictionaries must list their keys alike."""
    if isinstance(state, dict):
        return [[key, _keys(value)] for key, value in state.items()]
    return [_keys(item) for item in state] if isinstance(state, (list, tuple)) else []


def _backend(module: fx.GraphModule, _: Any) -> Callable[..., Any]:
    """Calls the runner directly, since PyTorch's operator takes longer than a short loop."""
    for node in module.graph.nodes:
        if node.target is dynamo_bypassing_wrapper:
            node.target, node.args = _run, node.args[1:]
            _unwrap_floats_outside(module, node)
    module.recompile()
    return module.forward


def _unwrap_floats_outside(module: fx.GraphModule, call: Any) -> None:
    """PyTorch 2.9 hands a float that has changed to the step as a tensor, and reads it there."""
    step = getattr(module, call.args[0].target)
    for place, given in enumerate(step.graph.find_nodes(op="placeholder"), 1):
        if given.users and all(user.target == "item" for user in given.users):
            for user in list(given.users):
                given.meta = user.meta
                user.replace_all_uses_with(given)
                step.graph.erase_node(user)
            with module.graph.inserting_before(call):
                call.update_arg(place, module.graph.call_method("item", (call.args[place],)))
            step.recompile()


def _run(module: fx.GraphModule, *arguments: Any) -> Any:
    return all_steps(module)(*arguments)


def kind_of(step: Any, depth: int = 2) -> Any:
    """Steps of different kinds seldom share a graph."""
    if isinstance(step, functools.partial):
        return kind_of(step.func, depth)
    if isinstance(step, types.MethodType):
        return step.__func__, type(step.__self__)
    if not isinstance(step, types.FunctionType):
        return type(step), getattr(step, "training", None)
    held = [cell.cell_contents for cell in step.__closure__ or () if depth and _is_set(cell)]
    return step.__code__, *(kind_of(item, depth - 1) for item in held if callable(item))


def _is_set(cell: types.CellType) -> bool:
    return cell != types.CellType()


class Capture:
    """Dynamo keeps a few graphs for each code object, so each kind of call copies `traced`."""

    def __init__(self) -> None:
        self._start_again()

    def _start_again(self) -> None:
        copy = types.FunctionType(traced.__code__.replace(), traced.__globals__)
        self._compiled = torch.compile(copy, backend=_backend, fullgraph=True)

    def __call__(self, *arguments: Any) -> Any:
        restore = _guard_hooks()
        try:
            try:
                return self._compiled(*arguments)
            except exc.FailOnRecompileLimitHit:
                self._start_again()
                return self._compiled(*arguments)
        except exc.TorchDynamoException as error:
            raise UntraceableError(_reason(error)) from None
        finally:
            restore()


class UntraceableError(UnsupportedError):
    """Dynamo has refused the step, and would take as long to refuse it again."""


def _reason(error: BaseException) -> str:
    frames = [(it.filename, it.lineno) for it in getattr(error, "real_stack", None) or ()]
    lines = [line.strip() for line in str(error).splitlines()]
    details = [
        line.split(":", 1)[1] for line in lines if line.startswith("Developer debug context")
    ]
    why = f"{lines[0]}:{details[0][:200]}" if details and details[0] else lines[0]
    return f"{why} ({users_line(frames)})" if users_line(frames) else why
