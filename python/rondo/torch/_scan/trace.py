"""Runs Dynamo's graph of a step on fake tensors, and records the ATen operators that it reaches.

PyTorch's functionalisation lies between, so in-place updates arrive as plain operators.
"""

import operator
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, fx
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils import _pytree as tree
from torch.utils._python_dispatch import TorchDispatchMode

from rondo.torch import _fallback, _operators
from rondo.torch._scan import decompositions, markers
from rondo.torch._scan.graph import CustomGradient, Node, Role, Step, UnsupportedError

_LIBRARY_FOLDERS = (str(Path(torch.__file__).parent), str(Path(__file__).parent))


@dataclass(frozen=True)
class Described:
    """All that a trace knows of a tensor."""

    shape: tuple[int, ...]
    dtype: torch.dtype
    device: torch.device
    requires_grad: bool


def users_line(frames: Sequence[tuple[str, Any]]) -> str:
    """The innermost of some (file, line) that is not PyTorch's or rondo's."""
    own = [frame for frame in frames if not frame[0].startswith(_LIBRARY_FOLDERS)]
    return "{}, line {}".format(*own[-1]) if own else ""


class _Recorder(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.nodes: dict[int, tuple[Tensor, Node]] = {}
        self.place = ""

    def bind(self, tensor: Tensor, node: Node) -> Node:
        self.nodes[id(tensor)] = tensor, node
        return node

    def node_of(self, tensor: Tensor) -> Node:
        if id(tensor) in self.nodes:
            return self.nodes[id(tensor)][1]
        # The step has made it from Python's numbers.
        node = Node(lambda: tensor, (), tuple(tensor.shape), tensor.dtype, Role.FIXED)
        return self.bind(tensor, node)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func.namespace == "prim":
            return func(*args, **kwargs)
        name = func.overloadpacket.__name__
        node_args, node_kwargs = tree.tree_map_only(Tensor, self.node_of, (args, kwargs))
        node = Node(func, node_args, (), torch.float32, Role.FIXED, False, node_kwargs, name)
        node.role = max((source.role for source in node.sources), default=Role.FIXED)
        simpler = decompositions.ALWAYS.get(name)
        if simpler is None and node.role >= Role.STATE:
            simpler = decompositions.ON_STATES.get(name)
        with self:
            result = (simpler or func.decompose)(*args, **kwargs)
        if result is not NotImplemented:
            return result
        node.place = self.place
        if func._schema.is_mutable:
            raise node.refusal("changes a tensor in place")
        if torch.Tag.nondeterministic_seeded in func.tags:
            node.role = max(node.role, Role.STREAM)
        result = func(*args, **kwargs)
        if isinstance(result, Tensor):
            self._finish(result, node)
        elif isinstance(result, (list, tuple)):
            node.needs_gradient = any(source.needs_gradient for source in node.sources)
            for index, part in enumerate(result):
                item = Node(operator.getitem, (node, index), (), node.dtype, node.role, name=name)
                item.place = self.place
                if isinstance(part, Tensor):
                    self._finish(part, item)
        return result

    def _finish(self, tensor: Tensor, node: Node) -> None:
        node.shape, node.dtype = tuple(tensor.shape), tensor.dtype
        node.needs_gradient = (
            node.name != "detach"
            and node.dtype.is_floating_point
            and any(source.needs_gradient for source in node.sources)
        )
        self.bind(tensor, node)


class _Tracer(fx.Interpreter):
    def __init__(self, module: fx.GraphModule, recorder: _Recorder) -> None:
        super().__init__(module, garbage_collect_values=False)
        self.extra_traceback = False
        self.recorder = recorder
        self.current: Any = None  # The node of the graph that is running.
        self.given: list[tuple[Tensor, Node]] = []
        self.step = Step({}, [], [], [], [])

    def node_of(self, tensor: Tensor) -> Node:
        if not torch._is_functional_tensor(tensor):
            return self.recorder.node_of(tensor)
        torch._sync(tensor)  # type: ignore[no-untyped-call]
        return self.recorder.node_of(torch._from_functional_tensor(tensor))

    def fresh(self, like: Any, node: Node, requires_grad: bool) -> Tensor:
        """A tensor that stands for `node`."""
        tensor = torch.empty(node.shape, dtype=node.dtype, device=like.device)
        self.recorder.bind(torch._from_functional_tensor(tensor), node)
        return tensor.requires_grad_(requires_grad and node.dtype.is_floating_point)

    def give(self, like: Any, shape: Sequence[int], role: Role, requires_grad: bool) -> Tensor:
        name = "a state" if role is Role.STATE else "an input"
        node = Node(None, (), tuple(shape), like.dtype, role, requires_grad, name=name)
        self.given.append((self.fresh(like, node, requires_grad), node))
        return self.given[-1][0]

    def run_node(self, n: fx.Node) -> Any:
        frames = re.findall(r'File "(.*)", line (\d+)', n.meta.get("stack_trace") or "")
        self.recorder.place = users_line(frames)
        first = self.env.get(n.args[0]) if n.args and isinstance(n.args[0], fx.Node) else None
        version = first._version if isinstance(first, Tensor) else None
        self.current = n
        result = super().run_node(n)
        if isinstance(first, Tensor) and first._version != version:
            self._check_update(first)
        return tree.tree_map_only(Tensor, self._as_autograd_sees, result)

    def _as_autograd_sees(self, tensor: Tensor) -> Tensor:
        """`no_grad` and `.data` stop a gradient without any operator that says so."""
        is_cut_off = tensor.grad_fn is None and all(tensor is not it for it, _ in self.given)
        return tensor.detach() if is_cut_off and self.node_of(tensor).needs_gradient else tensor

    def _check_update(self, updated: Tensor) -> None:
        if updated.requires_grad and torch.is_grad_enabled():
            return
        for other in self.env.values():
            learns = isinstance(other, Tensor) and other.requires_grad
            if learns and torch._C._is_alias_of(other, updated):  # type: ignore[attr-defined]
                why = f"it changes a tensor where autograd cannot see ({self.recorder.place})"
                raise UnsupportedError(why)

    def call_function(self, target: Any, args: Any, kwargs: Any) -> Any:
        if target is markers.enter:
            return self._enter(*args)
        if target is markers.leave:
            return self._leave(*args[:2])
        if target is torch.ops.higher_order.autograd_function_apply:
            return self._apply_custom(target, args, kwargs)
        if target is torch.ops.rondo.forward.default:
            inputs, _, config = _operators.from_arguments(args)
            y, _, c, _ = _fallback.run_again(config, inputs, True)
            if not config.one_step:
                raise UnsupportedError(f"it runs a whole recurrent layer ({self.recorder.place})")
            return [y, c, None] if config.cell == "lstm" else [y, None]  # It needs no tape.
        if target not in decompositions.CELLS:
            return target(*args, **kwargs)
        # On a GPU, autocast converts all of a cell's arguments.
        dtype = tree.tree_leaves(self.current.meta["example_value"])[0].dtype
        results = decompositions.CELLS[target](*args, **kwargs)
        return tree.tree_map(lambda result: result.to(dtype), results)

    def _enter(self, states: Sequence[Tensor], xs: Sequence[Tensor]) -> tuple[Tensor, ...]:
        given = [self.give(s, s.shape, Role.STATE, torch.is_grad_enabled()) for s in states]
        given += [self.give(x, x.shape[1:], Role.STREAM, x.requires_grad) for x in xs]
        nodes = [self.node_of(tensor) for tensor in given]
        self.step.states, self.step.xs = nodes[: len(states)], nodes[len(states) :]
        return tuple(given)

    def _leave(self, states: Sequence[Tensor], ys: Sequence[Tensor]) -> tuple[Tensor, ...]:
        self.step.new_states = [self.node_of(state) for state in states]
        self.step.ys = [self.node_of(y) for y in ys]
        for tensor, node in self.given:
            if self.node_of(tensor) is not node:
                raise self.node_of(tensor).refusal("changes a tensor from outside the step")
        return (*states, *ys)

    def _apply_custom(self, apply: Any, args: Sequence[Any], kwargs: Any) -> Any:
        """Runs the function on leaves, so that autograd tells what its backward does alone."""
        leaves = [
            self.fresh(arg, self.node_of(arg), True)
            if isinstance(arg, Tensor) and arg.requires_grad
            else arg
            for arg in args
        ]
        inputs = [leaf for leaf in leaves if isinstance(leaf, Tensor) and leaf.requires_grad]
        results, structure = tree.tree_flatten(apply(*leaves, **kwargs))
        learned = [i for i, t in enumerate(results) if isinstance(t, Tensor) and t.requires_grad]
        if len(learned) > 1:
            # Dynamo may add the function's temporaries to its results.
            learned = [
                it.args[1] for it in self.current.users if it.users and it.args[1] in learned
            ]
        if len(learned) > 1:
            why = f"a custom autograd function has several results ({self.recorder.place})"
            raise UnsupportedError(why)
        for index in learned:
            results[index] = self._with_custom_gradient(results[index], inputs)
        return tree.tree_unflatten(results, structure)

    def _with_custom_gradient(self, result: Tensor, inputs: Sequence[Tensor]) -> Tensor:
        value, sources = self.node_of(result), [self.node_of(tensor) for tensor in inputs]
        upstream = Node(None, (), value.shape, value.dtype, Role.GRADIENT, name="a gradient")
        gradients = torch.autograd.grad(
            result, inputs, self.fresh(result, upstream, False), allow_unused=True
        )
        custom = CustomGradient(
            upstream, tuple(None if g is None else self.node_of(g) for g in gradients)
        )
        role = max(node.role for node in (value, *sources))
        node = Node(None, (custom, value, *sources), value.shape, value.dtype, role, True)
        node.name, node.place = "custom", self.recorder.place
        # Unlike a leaf, a copy may be changed in place.
        return self.fresh(result, node, True).clone()


def trace(module: fx.GraphModule, arguments: Sequence[Any]) -> Step:
    """It needs a thread on which no mode, hook or transform is active."""
    recorder = _Recorder()
    tracer = _Tracer(module, recorder)
    with FakeTensorMode(allow_non_fake_inputs=True), recorder:
        torch._enable_functionalization(reapply_views=True)
        try:
            values = list(arguments)
            for place, it in enumerate(arguments):
                if isinstance(it, Described):
                    values[place] = tracer.give(it, it.shape, Role.FIXED, it.requires_grad)
                    tracer.step.captured[place] = tracer.node_of(values[place])
            with torch.autograd.set_multithreading_enabled(False):
                tracer.run(*values)
        finally:
            torch._disable_functionalization()
    return tracer.step
