"""The package as it is installed, and its manual and examples."""

import ast
import graphlib
import json
import re
import runpy
import socket
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import rondo
from support import ROOT, run_python

OPENMP_RUNTIMES = "{line.split()[-1] for line in open('/proc/self/maps') if 'libgomp' in line}"


def test_rondo_needs_no_torch_and_shares_its_openmp():
    program = f"""
import sys, rondo
assert "torch" not in sys.modules and "libtorch" not in open("/proc/self/maps").read()
import torch
print(len({OPENMP_RUNTIMES}), type(rondo.torch.GRU(2, 3)(torch.ones(4, 2))[0]).__name__)
"""
    assert run_python("-c", program).split() == ["1", "Tensor"]
    assert len(eval(OPENMP_RUNTIMES)) == 1  # This process imported torch first.


def test_the_libraries_of_torchs_wheel_are_found():
    if torch.version.cuda is None:
        pytest.skip("this PyTorch brings no CUDA libraries")
    folders = [Path(folder) for folder in rondo._cuda_wheels.library_folders()]
    for name in ("libnvrtc.so.*", "libcublasLt.so.*"):
        assert any(list(folder.glob(name)) for folder in folders)


def test_the_stub_covers_the_module():
    stub = Path(rondo._native.__file__).with_name("_native.pyi").read_text()
    declared = set(re.findall(r"^(?:def|class) (\w+)", stub, re.MULTILINE))
    assert declared == {name for name in dir(rondo._native) if not name.startswith("_")}


def test_the_torch_package_has_no_import_cycle():
    def imported_by(path):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("rondo.torch"):
                yield from (node.module.split(".")[-1], *(alias.name for alias in node.names))

    graph = {path.stem: set(imported_by(path)) for path in ROOT.glob("python/rondo/torch/**/*.py")}
    order = list(graphlib.TopologicalSorter(graph).static_order())  # It raises for a cycle.
    assert order.index("_kernels") < order.index("_layers")


@pytest.mark.parametrize("name", ["python.md", "own-cells.md"])
def test_the_manuals_examples(tmp_path, name):
    page = (ROOT / "docs" / name).read_text()
    examples = re.findall(r"^```python\n(.*?)^```", page, re.MULTILINE | re.DOTALL)
    assert examples
    program = "\n".join([f"import os; os.chdir({str(tmp_path)!r})", *examples])
    # One example tunes, and must not change the user's own plans.
    run_python("-c", program, RONDO_CACHE_DIR=tmp_path / "cache")


def losses_in(output):
    return [float(loss) for loss in re.findall(r"loss (\d+\.\d+)", output)]


def test_the_training_comparison(tmp_path):
    plot, script = tmp_path / "curves.png", ROOT / "examples" / "compare_training.py"
    options = ("--device", "cpu", "--updates", 20, "--hidden", 32, "--output", plot)
    theirs, ours = losses_in(run_python(script, *options))
    assert ours == pytest.approx(theirs, abs=2e-3) and ours < np.log(256) - 1
    assert plot.read_bytes().startswith(b"\x89PNG")


def test_the_own_cell_example(tmp_path):
    plot, script = tmp_path / "curves.png", ROOT / "examples" / "own_cell.py"
    output = run_python(script, "--device", "cpu", "--updates", 20, "--output", plot)
    theirs, ours = (float(loss) for loss in re.findall(r" to (\d+\.\d+)", output))
    assert ours == pytest.approx(theirs, rel=0.02) and ours < losses_in(output)[1]
    assert plot.read_bytes().startswith(b"\x89PNG")


def test_the_distributed_example():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    launch = ("--nproc-per-node", 2, "--master-addr", "127.0.0.1", "--master-port", port)
    script = (ROOT / "examples" / "train_distributed.py", "--device", "cpu", "--updates", 60)
    output = run_python("-m", "torch.distributed.run", *launch, *script, GLOO_SOCKET_IFNAME="lo")
    first, *_, last = losses_in(output)
    assert last < first / 2


def test_the_benchmark_reports_every_row(tmp_path, monkeypatch):
    suite, report = tmp_path / "suite.tsv", tmp_path / "report.json"
    suite.write_text(
        "name\tcell\tpass\tlayers\tdirections\tsteps\tbatch\tinput\thidden\n"
        "first\tlstm\tinfer\t1\t2\t3\t2\t4\t5\nsecond\tgru\ttrain\t2\t1\t3\t2\t4\t5\n"
    )
    options = ["--device", "cpu", "--seconds", "0", "--json", str(report)]
    monkeypatch.setattr(sys, "argv", ["torch_dropin.py", str(suite), *options])
    runpy.run_path(str(ROOT / "bench" / "torch_dropin.py"), run_name="__main__")
    rows = json.loads(report.read_text())["rows"]
    assert [(row["name"], row["agrees"]) for row in rows] == [("first", True), ("second", True)]


def test_the_benchmark_reports_steps_and_models(tmp_path, monkeypatch):
    names, report = ["GRUCell_b1_h128", "forecaster"], tmp_path / "report.json"
    options = ["--device", "cpu", "--seconds", "0", "--json", str(report), "--only", *names]
    monkeypatch.setattr(sys, "argv", ["torch_dropin.py", *options])
    runpy.run_path(str(ROOT / "bench" / "torch_dropin.py"), run_name="__main__")
    rows = json.loads(report.read_text())["rows"]
    expected = [(name, way, True) for name in names for way in ("infer", "train")]
    assert [(row["name"], row["pass"], row["agrees"]) for row in rows] == expected
