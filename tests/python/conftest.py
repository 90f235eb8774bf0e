import os
from pathlib import Path

import hypothesis
import pytest
import torch

import rondo
from support import ROOT

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(scope="session")
def cuda():
    reason = rondo.why_unavailable("cuda")
    if reason or not torch.cuda.is_available():
        pytest.skip(reason or "this PyTorch has no GPU")
    return "cuda"


@pytest.fixture(scope="session", params=["cpu", "cuda"])
def device(request):
    return request.getfixturevalue("cuda") if request.param == "cuda" else "cpu"


@pytest.fixture(scope="session")
def corpus():
    folder = Path(os.environ.get("RONDO_CORPUS", ROOT.parent / "shared" / "corpus"))
    if not folder.is_dir():
        pytest.skip(f"there is no corpus at {folder}")
    return folder


@pytest.fixture(autouse=True)
def seeded_full_precision(monkeypatch):
    torch.manual_seed(0)
    torch.set_num_threads(1)  # The tensors are small, and PyTorch's idle threads spin.
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
