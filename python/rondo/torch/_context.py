"""What PyTorch is doing around a call, which decides the route that can serve it.

torch.compile evaluates the functions marked as constant once, while it traces.
"""

import functools
import warnings
from typing import Any

import torch
from torch.autograd import forward_ad

from rondo import _native


@torch.compiler.assume_constant_result
def is_exporting() -> bool:
    """The graph being traced will run where rondo is absent: torch.export, ONNX or TorchScript."""
    return torch.compiler.is_exporting() or torch._C._get_tracing_state() is not None


@torch.compiler.assume_constant_result
def is_transformed() -> bool:
    """Under vmap, torch.func's other transforms, or forward-mode differentiation."""
    return torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0


def is_observed() -> bool:
    """A compiler or a dispatch mode records operators, and would miss a write through a pointer."""
    return torch.compiler.is_compiling() or torch._C._len_torch_dispatch_stack() > 0


@functools.cache
def _check_gpu(index: int) -> bool:
    reason = "this is PyTorch for ROCm" if torch.version.hip else ""
    reason = reason or _native.why_unavailable(f"cuda:{index}")
    if reason:
        warnings.warn(f"rondo takes its slow path on cuda:{index}: {reason}", stacklevel=1)
    return not reason


@torch.compiler.assume_constant_result
def is_usable_gpu(index: Any) -> bool:
    return _check_gpu(index)
