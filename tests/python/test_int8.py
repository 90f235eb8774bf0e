"""int8 weights from Python and the command line, on trained layers, and beside ONNX Runtime's."""

import json
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper
from onnxruntime.quantization import quantize_dynamic

import rondo
import rondo.onnxruntime
from command_line import assert_close, call, info, refusal, run
from onnx_support import node_model, noise, runtime_outputs, weights
from onnx_support import seeded as seeded
from support import ROOT, run_python

sys.path.append(str(ROOT / "bench"))
from onnx_models import trained_jobs


def error(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def quantised(model, folder, **options):
    onnx.save(model, folder / "f32.onnx")
    extra = {"DefaultTensorType": onnx.TensorProto.FLOAT}
    quantize_dynamic(
        folder / "f32.onnx", folder / "int8.onnx", ["LSTM"], extra_options=extra, **options
    )
    return onnx.load(folder / "int8.onnx")


def real_inputs(job):
    """Each LSTM node of the main graph, with the sequence that the model gives it."""
    model = onnx.load_from_string(job.model)
    nodes = [node for node in model.graph.node if node.op_type == "LSTM"]
    results = len(model.graph.output)
    model.graph.output.extend(onnx.ValueInfoProto(name=node.input[0]) for node in nodes)
    session, states, seen = onnxruntime.InferenceSession(model.SerializeToString()), job.states, []
    for inputs in job.calls:
        outputs = session.run(None, inputs | states)
        states = dict(zip(states, outputs[1:results], strict=True))
        seen.append(outputs[results:])
    return [(node, np.concatenate(xs)) for node, *xs in zip(nodes, *seen, strict=True)]


@pytest.fixture(scope="module")
def trained_layers(corpus):
    jobs = [job for job in trained_jobs(corpus) if job.name.startswith(("dtln", "silero v6"))]
    layers = [
        (job.name, rondo.read_layer(job.model, layer=node.name or node.output[0]), x)
        for job in jobs
        for node, x in real_inputs(job)
    ]
    assert len(layers) == 3
    return layers


@pytest.mark.parametrize("target", rondo.cpu_targets())
def test_trained_layers_keep_the_bound_and_beat_onnx_runtime(trained_layers, tmp_path, target):
    for name, layer, x in trained_layers:
        exact = rondo.Model(layer.spec, layer.weights).forward(x).y
        rondo.set_cpu_target(target)
        try:
            ours = rondo.Model(layer.spec, layer.weights, weight_dtype="int8").forward(x).y
        finally:
            rondo.set_cpu_target("")
        own = layer.weights[0]

        def in_onnx_order(tensor):
            return np.concatenate([np.split(np.asarray(tensor), 4)[gate] for gate in (0, 3, 1, 2)])

        bias = np.concatenate([in_onnx_order(own["bias_ih"]), in_onnx_order(own["bias_hh"])])
        tensors = {
            "W": in_onnx_order(own["weight_ih"]),
            "R": in_onnx_order(own["weight_hh"]),
            "B": bias,
        }
        alone = node_model("LSTM", {name: tensor[None] for name, tensor in tensors.items()})
        assert error(runtime_outputs(alone, {"X": x})[0][:, 0], exact) < 1e-4
        theirs = runtime_outputs(quantised(alone, tmp_path), {"X": x})[0][:, 0]
        assert error(ours, exact) < min(3.5e-2, error(theirs, exact)), name


def test_trained_layers_keep_the_bound_in_cuda_s_int8_form(
    trained_layers, tmp_path, cuda, monkeypatch
):
    options = ["--device", cuda, "--precision", "f16", "--weights", "int8"]
    for index, (name, layer, x) in enumerate(trained_layers):
        model, path = rondo.Model(layer.spec, layer.weights), tmp_path / "layer.safetensors"
        rondo.save(path, layer.spec, layer.weights)
        monkeypatch.setenv("RONDO_CACHE_DIR", str(tmp_path / f"cache{index}"))
        in_f16 = run(tmp_path, path, x, *options)
        # No planner takes that form for one sequence, but a tuning can.
        shape = f"l1t{len(x)}mb1sic{layer.spec.hidden}slc{layer.spec.input}"
        call("rondo", "tune", *options, "--form", "int8", "--top", 1, "--alg=VANILLA_LSTM", shape)
        in_int8 = run(tmp_path, path, x, *options)
        assert not np.array_equal(in_int8, in_f16), name
        assert error(in_int8.astype(np.float32), model.forward(x).y) < 3.5e-2, name


@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize("kind", ["QInt8", "QUInt8"])
def test_dynamic_quantize_lstm_is_its_dequantised_weights(tmp_path, kind, per_channel):
    tensors, x = weights("LSTM", 6, 40, directions=2), noise(5, 3, 6)
    plain = node_model("LSTM", tensors, direction="bidirectional")
    weight_type = onnxruntime.quantization.QuantType[kind]
    model = quantised(plain, tmp_path, per_channel=per_channel, weight_type=weight_type)
    (node,) = model.graph.node
    assert node.op_type == "DynamicQuantizeLSTM"
    stored = {
        it.name: numpy_helper.to_array(it).astype(np.float32) for it in model.graph.initializer
    }
    for name, (values, scale, zero) in {"W": (1, 8, 9), "R": (2, 10, 11)}.items():
        scales, zeros = (stored[node.input[at]].reshape(2, -1, 1) for at in (scale, zero))
        tensors[name] = (stored[node.input[values]].transpose(0, 2, 1) - zeros) * scales
    expected = runtime_outputs(node_model("LSTM", tensors, direction="bidirectional"), {"X": x})[0]
    expected = expected.transpose(0, 2, 1, 3).reshape(5, 3, 80)
    assert_close(run(tmp_path, tmp_path / "int8.onnx", x), expected)
    assert_close(run(tmp_path, tmp_path / "int8.onnx", x, "--weights", "int8"), expected, 2e-2)
    assert info(tmp_path / "int8.onnx")[0]["hidden"] == 40

    node.input[8] = ""
    onnx.save(model, tmp_path / "broken.onnx")
    assert "W_scale" in refusal("info", tmp_path / "broken.onnx")


def test_the_command_line(tmp_path):
    onnx.save(node_model("GRU", weights("GRU", 20, 64)), model := tmp_path / "gru.onnx")
    x = noise(30, 2, 20)
    exact = run(tmp_path, model, x)
    words = "run", model, tmp_path / "x.npy", "-o", tmp_path / "y.npy", "--weights", "int8"
    reported, y = json.loads(call("rondo", *words, "--json").stdout)["error"], np.load(words[4])
    assert reported == pytest.approx(error(y, exact), rel=1e-3) and 1e-4 < reported < 2e-2
    assert "differs from f32 by" in call("rondo", *words).stderr

    call("rondo", "convert", model, "-o", stored := tmp_path / "int8", "--weights", "int8")
    assert info(stored)[0]["dtype"] == rondo.load(stored).weight_dtype == "int8"
    assert_close(run(tmp_path, stored, x), y, 0)
    assert "--precision" in refusal("convert", model, "-o", stored, "--weights", "f16")
    for command in ("check", "bench"):
        call("rondo", command, "--alg=VANILLA_LSTM", "t5mb2sic48", "--weights", "int8")


def test_a_model_keeps_a_quarter_of_the_memory():
    program = """
import rondo
def resident():
    return int(open("/proc/self/statm").read().split()[1]) * 4096
spec = rondo.Spec("lstm", 2048, 2048)
weights = rondo.init.make_weights(spec, rondo.Generator())
before = resident()
model = rondo.Model(spec, weights, weight_dtype="int8")
print((resident() - before) / (2 * 4 * 2048 * 2048 * 4))
"""
    assert 0.24 < float(run_python("-c", program)) < 0.3


def test_the_plug_in():
    model, x = node_model("GRU", weights("GRU", 20, 64)), noise(30, 2, 20)
    session = rondo.onnxruntime.InferenceSession(model.SerializeToString(), weight_dtype="int8")
    assert 1e-4 < error(session.run(None, {"X": x})[0], runtime_outputs(model, {"X": x})[0]) < 2e-2
