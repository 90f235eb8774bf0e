"""The meaning of `scan`, and comparisons with it. The loop here shares no code with rondo's."""

import copy
import sys

import torch
from torch import nn
from torch.utils import _pytree as tree

from rondo.torch import scan
from support import ROOT, flatten, relative_error, with_gradients

sys.path.append(str(ROOT / "bench"))
from published_cells import SUITE

PUBLISHED = [row[0] for row in SUITE]
# Forward, then gradients.
BOUNDS = {
    "f32": (2e-6, 1e-5),
    "tf32": (1.5e-3, 3e-3),
    "f16": (1.5e-3, 3e-3),
    "bf16": (1e-2, 2.5e-2),
}
TYPES = {"f32": torch.float32, "tf32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}


def on_tensors(function, *trees):
    return tree.tree_map(lambda *it: None if it[0] is None else function(*it), *trees)


def loop(step, state, xs, reverse=False, lengths=None):
    steps = len(flatten(xs)[0])
    ys = {}
    for t in reversed(range(steps)) if reverse else range(steps):
        new, ys[t] = step(state, on_tensors(lambda x, t=t: x[t], xs))
        if lengths is not None:

            def kept(fresh, old, t=t):
                runs = (t < torch.as_tensor(lengths)).to(fresh.device)
                return torch.where(runs.view(-1, *[1] * (fresh.dim() - 1)), fresh, old)

            new = on_tensors(kept, new, state)
            ys[t] = on_tensors(lambda y: kept(y, torch.zeros_like(y)), ys[t])
        state = new
    return state, on_tensors(lambda *y: torch.stack(y), *(ys[t] for t in range(steps)))


def compiled(step, state, xs, **options):
    return scan(step, state, xs, fallback=False, **options)


def converted(value, device, dtype):
    """A copy whose floating tensors are new leaves."""

    def convert(tensor):
        if not tensor.is_floating_point():
            return tensor.to(device)
        return tensor.detach().to(device, dtype).requires_grad_()

    if not isinstance(value, nn.Module):
        return on_tensors(convert, value)
    module = copy.deepcopy(value).to(device, dtype)
    for name, held in vars(module).items():
        if isinstance(held, torch.Tensor):
            setattr(module, name, convert(held).detach())
    return module


def results(run, cell, state, xs, device, dtype, **options):
    """How many are outputs, and then those and every gradient."""
    cell, state, xs = (converted(it, device, dtype) for it in (cell, state, xs))
    outputs = [y for y in flatten(run(cell, state, xs, **options)) if y.is_floating_point()]
    return len(outputs), with_gradients(outputs, cell, state, xs)


def assert_like_loop(cell, state, xs, device="cpu", precision="f32", run=compiled, **options):
    """Within rondo's bounds of the loop in f64, or within twice the eager loop's own error."""
    dtype = TYPES[precision]
    rounded = [converted(it, "cpu", dtype) for it in (cell, state, xs)]
    outputs, exact = results(loop, *rounded, "cpu", torch.float64, **options)
    before, torch.backends.cuda.matmul.allow_tf32 = (
        torch.backends.cuda.matmul.allow_tf32,
        precision == "tf32",
    )
    try:
        eager = results(loop, *rounded, device, dtype, **options)[1]
        ours = results(run, *rounded, device, dtype, **options)[1]
    finally:
        torch.backends.cuda.matmul.allow_tf32 = before
    for index, (got, plain, wanted) in enumerate(zip(ours, eager, exact, strict=True)):
        assert (got.shape, got.dtype) == (plain.shape, plain.dtype)
        if not wanted.any():
            assert not got.any()
            continue
        bound = max(BOUNDS[precision][index >= outputs], 2 * relative_error(plain, wanted))
        assert relative_error(got, wanted) <= bound, f"tensor {index}, after {outputs} outputs"


class Cell(nn.Module):
    """`step(cell, state, x)` as a module, with parameters of the given shapes."""

    def __init__(self, step, **parts):
        super().__init__()
        self.step = step
        for name, part in parts.items():
            if not isinstance(part, nn.Module):
                part = nn.Parameter(torch.randn(part) / max(part[-1:] or [1]) ** 0.5)
            setattr(self, name, part)

    def forward(self, state, x):
        return self.step(self, state, x)
