"""Model files, read and run from Python."""

import numpy as np
import onnx
import onnxruntime
import pytest
import safetensors.torch
import torch
from onnx import helper, numpy_helper
from torch import nn

import rondo
from support import assert_match, relative_error


def test_a_real_model(device, corpus):
    model = rondo.load(corpus / "silero-vad" / "silero_vad_16k.safetensors", device)
    x, expected = (np.load(corpus / "silero-vad-layer" / f"{name}.npy") for name in "xy")
    y = model.session().run(rondo.asarray(x, device=device))
    assert relative_error(torch.from_dlpack(y), torch.from_numpy(expected)) < 2e-6


def test_checkpoints_pass_both_ways(tmp_path):
    module, x = nn.RNN(8, 16, 2, "relu", bidirectional=True), torch.randn(12, 4, 8)
    model = rondo.load(safetensors.torch.save(module.state_dict()), cell="rnn_relu")
    assert model.spec == rondo.Spec("rnn_relu", 8, 16, 2, "concat")
    assert_match(torch.from_numpy(model.forward(x).y), module(x)[0])

    path = tmp_path / "modèle à part.safetensors"
    rondo.save(path, model.spec, model.weights)
    assert rondo.load(path).spec == model.spec
    loaded = safetensors.torch.load_file(path)
    assert all(torch.equal(loaded[name], value) for name, value in module.state_dict().items())


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(rondo.Error, match=r"absent\.onnx"):
        rondo.load(tmp_path / "absent.onnx")


def onnx_gru(batch, **attributes):
    """A bidirectional node whose lengths and initial state are fixed in the file."""
    random = np.random.default_rng(0)
    shapes = {"W": (2, 18, 8), "R": (2, 18, 6), "B": (2, 36), "h0": (2, batch, 6)}
    fixed = {
        name: random.normal(0, 0.4, shape).astype(np.float32) for name, shape in shapes.items()
    }
    fixed["lengths"] = np.arange(1, batch + 1, dtype=np.int32)
    inputs = ["X", "W", "R", "B", "lengths", "h0"]
    node = helper.make_node(
        "GRU", inputs, ["Y", "h"], "encoder", hidden_size=6, direction="bidirectional", **attributes
    )
    x, *outputs = (helper.make_tensor_value_info(n, onnx.TensorProto.FLOAT, None) for n in "XYh")
    constants = [numpy_helper.from_array(value, name) for name, value in fixed.items()]
    graph = helper.make_graph([node], "graph", [x], outputs, constants)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 14)], ir_version=8)
    return model.SerializeToString()


@pytest.mark.parametrize("linear_before_reset", [0, 1])
def test_an_onnx_layer_equals_onnx_runtime(device, linear_before_reset):
    file, x = onnx_gru(4, linear_before_reset=linear_before_reset), torch.randn(5, 4, 8)
    y, h = map(torch.from_numpy, onnxruntime.InferenceSession(file).run(None, {"X": x.numpy()}))
    layer = rondo.read_layer(file, layer="encoder")
    assert layer.spec.cell == ("gru" if linear_before_reset else "gru_reset_before")
    out = layer.forward(x.to(device))
    actual = [torch.from_dlpack(array) for array in (out.y, out.h)]
    assert_match(actual, (y.transpose(1, 2).flatten(2), h), 1e-5)


def test_a_refused_onnx_layer_says_why():
    (layer,) = rondo.read_layers(onnx_gru(1, clip=-0.1))
    assert "clip" in layer.refusal
    with pytest.raises(rondo.Error, match="clip"):
        layer.forward(np.zeros((5, 1, 8), np.float32))


def test_the_onnx_node_tests(corpus):
    folders = sorted((corpus / "onnx-node-tests").glob("test_*"))
    assert len(folders) == 12
    for folder in folders:
        graph = onnx.load(folder / "model.onnx").graph
        inputs, outputs = (
            {
                value.name: numpy_helper.to_array(
                    onnx.load_tensor(folder / "test_data_set_0" / f"{kind}_{index}.pb")
                )
                for index, value in enumerate(values)
            }
            for kind, values in (("input", graph.input), ("output", graph.output))
        )
        layer = rondo.read_layer(folder / "model.onnx", inputs=inputs)
        out = layer.forward(inputs["X"].swapaxes(0, 1) if layer.batch_first else inputs["X"])
        actual = {"Y": out.y[:, None], "Y_h": out.h}
        if layer.batch_first:
            actual = {"Y": out.y.swapaxes(0, 1)[:, :, None], "Y_h": out.h.swapaxes(0, 1)}
        for name, expected in outputs.items():
            np.testing.assert_allclose(actual[name], expected, atol=1e-6, err_msg=folder.name)


@pytest.mark.parametrize("prefix", ["", "lstm_", "lstm."])
@pytest.mark.parametrize("options", [None, {"num_layers": 2, "bidirectional": True}])
def test_one_summed_bias_is_applied(prefix, options):
    module, x = nn.LSTM(8, 16, **options or {}), torch.randn(12, 4, 8)
    state, tensors = module.state_dict(), {}
    for name, value in state.items():
        if name.startswith("bias_ih"):
            name, value = name.replace("_ih", ""), value + state[name.replace("_ih", "_hh")]
        if not name.startswith("bias_hh"):
            tensors[prefix + (name if options else name.removesuffix("_l0"))] = value
    layer = rondo.read_layer(safetensors.torch.save(tensors))
    assert not layer.notes
    assert_match(torch.from_numpy(layer.forward(x).y), module(x)[0])


def cell_beside(prefix, shapes):
    tensors = nn.LSTMCell(8, 16).state_dict() | {name: torch.ones(s) for name, s in shapes.items()}
    return safetensors.torch.save({prefix + name: value for name, value in tensors.items()})


@pytest.mark.parametrize("prefix", ["", "cell_", "cell."])
@pytest.mark.parametrize(
    ("name", "shape"),
    [
        ("layernorm_i.weight", 64),
        ("ln_c.bias", 16),
        ("gamma", (2, 64)),
        ("h0", (1, 1, 16)),
        ("bias", 64),
        ("weight_ch", (48, 16)),
        ("parametrizations.weight_ih_l1.original", (64, 16)),
    ],
)
def test_a_cell_with_further_parts_is_not_run_as_a_plain_one(prefix, name, shape):
    file = cell_beside(prefix, {name: shape})
    with pytest.raises(rondo.Error, match=f"{name}.*ignore_extra_tensors"):
        rondo.load(file)
    (note,) = rondo.read_layer(file, ignore_extra_tensors=True).notes
    assert name in note


@pytest.mark.parametrize("prefix", ["", "net."])
def test_other_layers_of_a_module_are_only_noted(prefix):
    shapes = {"head.weight": (16, 16), "head.bias": 16, "table": (100, 16), "steps": ()}
    shapes |= {"inner.weight_ih": (48, 8), "inner.weight_hh": (48, 16), "inner.bias": 48}
    outer, inner = rondo.read_layers(cell_beside(prefix, shapes))
    assert not outer.refusal and inner.spec == rondo.Spec("gru", 8, 16)
    (note,) = outer.notes
    assert "head.bias" in note and "inner" not in note
