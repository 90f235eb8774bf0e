"""Finds the CUDA libraries that NVIDIA's wheels install, which PyTorch's wheels depend on."""

import importlib.util
from pathlib import Path

# CUDA 13's wheels share one folder, and CUDA 12's have one each.
_PATTERNS = ("cu[0-9]*/lib", "cuda_nvrtc/lib", "cublas/lib")


def library_folders() -> list[str]:
    package = importlib.util.find_spec("nvidia")
    roots = (package and package.submodule_search_locations) or []
    return [
        str(folder)
        for root in roots
        for pattern in _PATTERNS
        for folder in sorted(Path(root).glob(pattern), reverse=True)
    ]
