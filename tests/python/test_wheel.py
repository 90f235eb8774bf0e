"""The wheel that RONDO_WHEEL names, installed where nothing of the checkout is in reach."""

import json
import os
import re
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import pytest
import torch

from onnx_support import node_model, weights
from support import run_python

OPENMP = "{line.split()[-1] for line in open('/proc/self/maps') if 'libgomp' in line}"


@pytest.fixture(scope="module")
def wheel():
    if "RONDO_WHEEL" not in os.environ:
        pytest.skip("RONDO_WHEEL names no wheel to install")
    return os.path.abspath(os.environ["RONDO_WHEEL"])


@pytest.fixture(scope="module")
def installed(wheel, tmp_path_factory):
    folder = tmp_path_factory.mktemp("installed")
    run_python("-m", "pip", "install", "--no-deps", "--no-index", "--target", folder, wheel)
    return folder


def output_of(installed, program):
    """Runs with the wheel and the folder of PyTorch and the like, and without the build's .pth."""
    path = os.pathsep.join([str(installed), str(Path(torch.__file__).parents[1])])
    command = [sys.executable, "-S", "-c", program]
    return subprocess.check_output(command, cwd=installed, env={"PYTHONPATH": path}, text=True)


def test_it_needs_no_library_that_manylinux_lacks(wheel):
    report = " ".join(run_python("-m", "auditwheel", "show", wheel).split())
    assert re.search(r'is consistent with the following platform tag: "manylinux_', report), report


def test_its_metadata_and_types(installed):
    (distribution,) = metadata.distributions(path=[str(installed)])
    assert set(distribution.metadata.get_all("Provides-Extra")) == {"onnxruntime", "torch"}
    assert distribution.metadata["Description"].startswith("# rondo")
    assert {"py.typed", "_native.pyi"} <= set(os.listdir(installed / "rondo"))


def test_it_has_threads_without_torch(installed):
    if len(os.sched_getaffinity(0)) < 2:
        pytest.skip("a second thread needs a second core")
    program = f"""
import os, numpy, rondo
before = len(os.listdir("/proc/self/task"))
spec = rondo.Spec("gru", 256, 256)
weights = rondo.init.make_weights(spec, rondo.Generator())
rondo.forward(spec, weights, numpy.ones((50, 32, 256), "f"), threads=2)
print(len(os.listdir("/proc/self/task")) - before, *{OPENMP})
"""
    new_threads, openmp = output_of(installed, program).split()
    assert int(new_threads) > 0 and Path(openmp) == installed / "rondo/libgomp.so.1"


@pytest.mark.parametrize("order", ["torch, rondo", "rondo, torch"])
def test_the_drop_in_shares_torchs_openmp(installed, order):
    program = f"""
import {order}
layer, x = torch.nn.GRU(2, 3), torch.ones(4, 2)
expected = layer(x)[0]
torch.testing.assert_close(rondo.torch.convert(layer)(x)[0], expected)
print(len({OPENMP}), type(layer).__module__.split(".")[0])
"""
    assert output_of(installed, program).split() == ["1", "rondo"]


def test_scan(installed):
    program = """
import torch, rondo.torch
first, xs = torch.zeros(1, 1), torch.ones(3, 1, 1)
final, _ = rondo.torch.scan(lambda h, x: (2 * h + x, h), first, xs, fallback=False)
print(final.item())
"""
    assert float(output_of(installed, program)) == 7


def test_the_plug_in(installed):
    (installed / "gru.onnx").write_bytes(node_model("GRU", weights("GRU")).SerializeToString())
    program = """
import numpy, onnxruntime, rondo
options = onnxruntime.SessionOptions()
options.enable_profiling = True
session = rondo.onnxruntime.InferenceSession("gru.onnx", options)
session.run(None, {"X": numpy.ones((2, 1, 5), "f")})
print(open(session.end_profiling()).read())
"""
    events = json.loads(output_of(installed, program))
    assert [event["args"]["provider"] for event in events if event["cat"] == "Node"] == ["rondo"]


def test_the_command(installed):
    program = """
import rondo
spec = rondo.Spec("gru", 2, 3)
rondo.save("gru", spec, rondo.init.make_weights(spec, rondo.Generator()))
"""
    output_of(installed, program)
    command = [installed / "bin/rondo", "info", installed / "gru", "--json"]
    assert json.loads(subprocess.check_output(command, env={}))[0]["hidden"] == 3
