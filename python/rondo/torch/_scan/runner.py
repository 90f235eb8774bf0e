"""Takes the place of Dynamo's graph of one step, and runs all steps instead."""

import contextvars
import operator
import warnings
import weakref
from collections import OrderedDict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from torch import Tensor, fx

from rondo import _native
from rondo.torch import _context
from rondo.torch._scan import markers
from rondo.torch._scan.explanation import explained
from rondo.torch._scan.graph import UnsupportedError
from rondo.torch._scan.loop import loop
from rondo.torch._scan.places import IrregularError, MixedError
from rondo.torch._scan.plan import Plan
from rondo.torch._scan.trace import Described, trace

_KEPT_PLANS = 256

# While it holds a list, a call adds its explanation there, and raises instead of running.
explanations: contextvars.ContextVar[list[str] | None] = contextvars.ContextVar("_", default=None)


class ExplainedError(Exception):
    """Ends a call that was only made to be explained."""


class Runner:
    def __init__(self, module: fx.GraphModule) -> None:
        nodes = list(module.graph.nodes)
        given = [node for node in nodes if node.op == "placeholder"]
        (enter,) = (node for node in nodes if node.target is markers.enter)
        (leave,) = (node for node in nodes if node.target is markers.leave)
        self._states, self._xs = ([given.index(it) for it in group] for group in enter.args)
        lengths, self._reverse, self._on_failure, self._fault = leave.args[3:]
        self._lengths = None if lengths is None else given.index(lengths)
        results = nodes[-1].args[0]
        if any(it.target is not operator.getitem or it.args[0] is not leave for it in results):
            raise UnsupportedError("the step keeps a tensor outside its results")
        self._results = [result.args[1] for result in results]
        # The steps, and any size that is only passed along, are no part of a plan.
        self._is_read = [bool(set(node.users) - {enter, leave}) for node in given]
        self._plans: OrderedDict[Any, Plan | UnsupportedError] = OrderedDict()

    def _described(self, place: int, value: Any) -> Any:
        if not isinstance(value, Tensor):
            is_number = isinstance(value, (torch.SymInt, torch.SymFloat))
            return 0 if not self._is_read[place] else _concrete(value) if is_number else value
        shape = value.shape
        if not self._is_read[place] and place in self._xs and place not in self._states:
            shape = (1, *shape[1:])  # type: ignore[assignment]
        return tuple(map(int, shape)), value.dtype, value.device, value.requires_grad

    def _plan(self, module: fx.GraphModule, arguments: Sequence[Any]) -> Plan:
        device = arguments[self._xs[0]].device
        autocast = torch.is_autocast_enabled(device.type) and torch.get_autocast_dtype(device.type)
        described = tuple(self._described(place, value) for place, value in enumerate(arguments))
        key = described, torch.is_grad_enabled(), autocast
        plan = self._plans.get(key)
        if plan is None:
            # A new thread has none of this one's modes, hooks and transforms.
            with ThreadPoolExecutor(1) as thread:
                plan = self._plans[key] = thread.submit(self._make_plan, module, *key).result()
            if len(self._plans) > _KEPT_PLANS:
                self._plans.popitem(last=False)
        if isinstance(plan, UnsupportedError):
            raise UnsupportedError(*plan.args)
        return plan

    def _make_plan(
        self, module: fx.GraphModule, described: Sequence[Any], train: bool, autocast: Any
    ) -> Plan | UnsupportedError:
        arguments = [Described(*it) if isinstance(it, tuple) else it for it in described]
        x = arguments[self._xs[0]]
        if self._fault:
            return UnsupportedError(self._fault)
        if x.device.type not in ("cpu", "cuda"):
            return UnsupportedError(f"rondo has no kernels for {x.device.type}")
        if x.device.type == "cuda" and (why := _native.why_unavailable(str(x.device))):
            return UnsupportedError(why)
        context = torch.autocast(x.device.type, autocast or None, bool(autocast), False)
        try:
            with torch.set_grad_enabled(train), context:
                return Plan(trace(module, arguments), x.shape[1], x.device)
        except UnsupportedError as error:
            return error
        except (RuntimeError, MixedError, IrregularError) as error:
            return UnsupportedError(f"it cannot be traced: {str(error).partition(chr(10))[0]}")

    def run(self, module: fx.GraphModule, arguments: Sequence[Any]) -> tuple[Tensor, ...]:
        lengths = None if self._lengths is None else arguments[self._lengths]
        states = [arguments[place] for place in self._states]
        xs = [arguments[place] for place in self._xs]
        try:
            plan = self._plan(module, arguments)
        except UnsupportedError as error:
            if self._on_failure == "raise":
                raise
            warnings.warn(f"rondo.torch.scan runs this step as a plain loop: {error}", stacklevel=1)
            states, ys = loop(_flat_step(module, arguments), states, xs, self._reverse, lengths)
            results = [*states, *ys]
        else:
            if (wanted := explanations.get()) is not None:
                wanted.append(explained(plan, xs[0], self._reverse, lengths is not None))
                raise ExplainedError
            known = {node: arguments[place] for place, node in plan.step.captured.items()}
            known.update(zip((*plan.step.states, *plan.step.xs), (*states, *xs), strict=True))
            results = plan.run(known, self._reverse, lengths)
        if _context.is_observed():
            # Dynamo has promised its graph results that share no memory.
            results = [
                it.clone() if any(it is other for other in results[:i]) else it
                for i, it in enumerate(results)
            ]
        return tuple(results[index] for index in self._results)


def _concrete(symbol: Any) -> Any:
    return int(symbol) if isinstance(symbol, torch.SymInt) else float(symbol)


def _flat_step(module: fx.GraphModule, arguments: Sequence[Any]) -> Callable[..., Any]:
    """Dynamo's graph as a step, for a loop that becomes part of an outer graph."""

    def step(states: list[Tensor], xs: list[Tensor]) -> Any:
        results = []

        class OneStep(fx.Interpreter):
            def call_function(self, target: Any, args: Any, kwargs: Any) -> Any:
                if target is markers.leave:
                    results.extend([list(args[0]), list(args[1])])
                    return (*args[0], *args[1])
                return (*states, *xs) if target is markers.enter else target(*args, **kwargs)

        OneStep(module).run(*arguments)
        return results

    return step


_runners: weakref.WeakKeyDictionary[fx.GraphModule, Runner] = weakref.WeakKeyDictionary()


def all_steps(module: fx.GraphModule) -> Callable[..., tuple[Tensor, ...]]:
    runner = _runners.get(module) or _runners.setdefault(module, Runner(module))
    return lambda *arguments: runner.run(module, arguments)
