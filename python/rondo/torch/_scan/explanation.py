"""A plan in words."""

from collections import Counter

import torch
from torch import Tensor

from rondo.torch._scan.outer import Outer
from rondo.torch._scan.places import is_view
from rondo.torch._scan.plan import Plan


def _operators(outer: Outer) -> str:
    counts = Counter(node.name for node in outer.nodes if node.name and not is_view(node))
    return ", ".join(name if n == 1 else f"{name} ({n})" for name, n in counts.items()) or "nothing"


def explained(plan: Plan, x: Tensor, reverse: bool, masked: bool) -> str:
    kernel, layout = plan.kernel, plan.kernel.layout
    heads = f", as {layout.heads} heads" if layout.heads > 1 else ""
    lines = [f"compiled for {plan.device}, in {layout.dtype}{heads}"]
    lines.append(f"before the loop: {_operators(plan.before)}")
    if layout.input:
        lines.append(f"projected by rondo: an input of width {layout.input}")
    lines += kernel.cell.describe()
    lines.append(f"after the loop: {_operators(plan.after)}")
    call = kernel.call(plan.settings(len(x), reverse), x[0], masked)
    best = {it.pass_name: it for it in reversed(kernel.cell.plans(call, torch.is_grad_enabled()))}
    for name, it in reversed(best.items()):
        lines.append(f"{name}: {it.tier} {it.form} {it.description}")
    return "\n".join(lines)
