"""ONNX layers through the command line, against ONNX Runtime and PyTorch."""

import re

import numpy as np
import onnx
import pytest
import torch
from onnx import TensorProto, helper, numpy_helper
from safetensors.torch import load_file

from command_line import assert_close, call, info, peak_bytes, refusal, run
from onnx_support import GATES, INPUTS, make_model, node_model, noise, runtime_outputs, weights
from onnx_support import seeded as seeded


def saved(folder, model):
    onnx.save(model, folder / "model.onnx")
    return folder / "model.onnx"


def joined(y):
    """ONNX's [steps, directions, batch, hidden] as rondo writes it."""
    return y.transpose(0, 2, 1, 3).reshape(y.shape[0], y.shape[2], -1)


def assert_matches_runtime(folder, model, x, *arguments):
    expected = joined(runtime_outputs(model, {"X": x})[0])
    assert_close(run(folder, saved(folder, model), x, *arguments), expected)


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize("op", GATES)
def test_every_input_and_output(tmp_path, op, direction):
    directions = 2 if direction == "bidirectional" else 1
    tensors = weights(op, directions=directions)
    files = {"lengths": np.array([2, 6, 5], np.int32), "h0": noise(directions, 3, 4)}
    outputs = ["output", "hn"]
    if op == "LSTM":
        tensors["P"] = noise(directions, 12)
        files["c0"] = noise(directions, 3, 4)
        outputs.append("cn")
    feeds = dict(zip(INPUTS[4:], files.values(), strict=False))
    x = noise(6, 3, 5)
    open_model = node_model(op, tensors, feeds, direction=direction)
    y, *states = runtime_outputs(open_model, {"X": x} | feeds)

    given = run(tmp_path, saved(tmp_path, open_model), x, outputs=outputs, **files)
    assert len(info(tmp_path / "model.onnx")[0]["notes"]) == len(feeds)
    fixed_model = saved(tmp_path, node_model(op, tensors | feeds, direction=direction))
    fixed = run(tmp_path, fixed_model, x, outputs=outputs)
    call("rondo", "convert", fixed_model, "-o", tmp_path / "a.safetensors")
    converted = run(tmp_path, tmp_path / "a.safetensors", x, outputs=outputs)
    for results in (given, fixed, converted):
        for actual, expected in zip(results, [joined(y), *states], strict=True):
            assert_close(actual, expected)
    np.save(tmp_path / "x.npy", x[:, :2])
    assert "for 3 sequences" in refusal(
        "run", fixed_model, tmp_path / "x.npy", "-o", tmp_path / "y"
    )


@pytest.mark.parametrize("batch", [2, 3])
@pytest.mark.parametrize("op", GATES)
def test_batch_major_layout(tmp_path, op, batch):
    tensors, x, h0 = weights(op, directions=2), noise(3, batch, 5), noise(2, batch, 4)
    plain = node_model(op, tensors | {"initial_h": h0}, direction="bidirectional")
    y, h, *_ = runtime_outputs(plain, {"X": x})
    expected = y.transpose(2, 0, 1, 3).reshape(batch, 3, 8)
    state = h0.swapaxes(0, 1)
    for stored, runtime, files in (
        ({"initial_h": state}, [], {}),
        ({}, ["initial_h"], {"h0": state}),
    ):
        model = node_model(op, tensors | stored, runtime, direction="bidirectional", layout=1)
        path = saved(tmp_path, model)
        actual, hn = run(tmp_path, path, x.swapaxes(0, 1), outputs=["output", "hn"], **files)
        assert_close(actual, expected)
        assert_close(hn, h.swapaxes(0, 1))
    assert_close(run(tmp_path, path, x, "--time-major", h0=h0), joined(y))


@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("form", [0, 1, None])
def test_both_gru_forms(tmp_path, form, bias):
    x = noise(10, 3, 5)
    model = node_model("GRU", weights("GRU", hidden=32, bias=bias), linear_before_reset=form)
    assert_matches_runtime(tmp_path, model, x)
    assert info(tmp_path / "model.onnx")[0]["cell"] == ("gru" if form else "gru_reset_before")

    call("rondo", "convert", tmp_path / "model.onnx", "-o", tmp_path / "a.safetensors")
    gru, state = torch.nn.GRU(5, 32, bias=bias), load_file(tmp_path / "a.safetensors")
    if form:
        gru.load_state_dict(state)
        assert_close(np.load(tmp_path / "output.npy"), gru(torch.from_numpy(x))[0].detach().numpy())
    else:
        with pytest.raises(RuntimeError, match="Missing key"):
            gru.load_state_dict(state)


@pytest.mark.parametrize(
    ("op", "attributes"),
    [
        ("RNN", {"activations": ["Relu"]}),
        ("RNN", {"activations": ["Sigmoid"]}),
        ("RNN", {"activations": ["LeakyRelu"], "activation_alpha": [0.3]}),
        ("LSTM", {"activations": ["Sigmoid", "Tanh", "Tanh"], "input_forget": 0}),
        ("GRU", {"activations": ["sigmoid", "tanh"]}),
        ("LSTM", {"activations": ["HardSigmoid", "Tanh", "Tanh"]}),
        ("GRU", {"activations": ["Sigmoid", "Relu"]}),
        ("RNN", {"activations": ["Relu", "Tanh"], "direction": "bidirectional"}),
        (
            "RNN",
            {
                "activation_alpha": [0.1, 0.2],
                "activations": ["LeakyRelu"] * 2,
                "direction": "bidirectional",
            },
        ),
        *[(op, {"clip": 0.1}) for op in GATES],
        ("LSTM", {"input_forget": 1}),
        ("GRU", {"clip": 0.3, "linear_before_reset": 1}),
        (
            "LSTM",
            {
                "activations": ["Affine", "ScaledTanh", "Elu"],
                "activation_alpha": [0.3, 1.5, 0.7],
                "activation_beta": [0.4, 0.6],
            },
        ),
        (
            "LSTM",
            {
                "activations": ["Softplus", "Softsign", "ThresholdedRelu"],
                "activation_alpha": [0.05],
            },
        ),
    ],
)
def test_attributes_that_are_honoured(tmp_path, op, attributes):
    tensors, x = weights(op, directions=2 if "direction" in attributes else 1), noise(5, 2, 5)
    if op == "LSTM":
        tensors["P"] = noise(1, 12)
    assert_matches_runtime(tmp_path, node_model(op, tensors, **attributes), x)
    direct = np.load(tmp_path / "output.npy")
    call("rondo", "convert", tmp_path / "model.onnx", "-o", tmp_path / "a.safetensors")
    assert_close(run(tmp_path, tmp_path / "a.safetensors", x), direct, 0)


@pytest.mark.parametrize(
    ("op", "attributes"),
    [
        ("LSTM", {"activations": ["Sigmoid", "Tanh"]}),
        ("LSTM", {"clip": -1.0}),
        ("LSTM", {"linear_before_reset": 1}),
        ("LSTM", {"direction": "both"}),
        ("LSTM", {"layout": 2}),
        ("LSTM", {"layout": 1.0}),
        ("LSTM", {"hidden_size": 5}),
        ("LSTM", {"from_the_future": 1}),
    ],
)
def test_attributes_that_are_refused_by_name(tmp_path, op, attributes):
    model = saved(tmp_path, node_model(op, weights(op), **attributes))
    np.save(tmp_path / "x.npy", noise(5, 2, 5))
    for command in (["run", model, tmp_path / "x.npy"], ["convert", model]):
        message = refusal(*command, "-o", tmp_path / "out").replace(str(tmp_path), "")
        assert next(iter(attributes)) in message
    assert not (tmp_path / "out").exists()
    refusal("info", model)


def test_a_refused_layer_does_not_hide_the_others(tmp_path):
    clipped = helper.make_node("RNN", ["X", "W", "R"], ["Z"], "clipped", hidden_size=4, clip=-1.0)
    model = node_model("RNN", weights("RNN"), before=[clipped])
    assert_matches_runtime(tmp_path, model, noise(3, 2, 5), "--layer", "Y")
    first, second = info(tmp_path / "model.onnx")
    assert "clip=-1" in first["refusal"]
    assert second["refusal"] is None
    message = refusal("run", tmp_path / "model.onnx", tmp_path / "x.npy", "-o", tmp_path / "y")
    assert all(text in message for text in ('"clipped", "Y"', "--layer", "not a graph runtime"))


@pytest.mark.parametrize("storage", ["raw", "typed", "external"])
@pytest.mark.parametrize("kind", ["FLOAT", "FLOAT16", "BFLOAT16", "DOUBLE"])
def test_weights_of_every_type_and_storage(tmp_path, kind, storage):
    code = getattr(TensorProto, kind)
    dtype = helper.tensor_dtype_to_np_dtype(code)
    tensors = {name: array.astype(dtype) for name, array in weights("LSTM").items()}
    x = noise(4, 2, 5)
    rounded = node_model("LSTM", {name: a.astype(np.float32) for name, a in tensors.items()})
    model = node_model("LSTM", tensors)
    if storage == "typed":
        for stored, (name, array) in zip(model.graph.initializer, tensors.items(), strict=True):
            stored.CopyFrom(helper.make_tensor(name, code, array.shape, array.flatten()))
            assert not stored.raw_data
    path = tmp_path / "modèle à part.onnx"
    external = storage == "external"
    onnx.save(model, path, save_as_external_data=external, location="poids é.bin", size_threshold=0)
    assert (tmp_path / "poids é.bin").exists() == external
    assert_close(run(tmp_path, path, x), joined(runtime_outputs(rounded, {"X": x})[0]))


@pytest.mark.parametrize("storage", ["initializer", "constant", "external", "safetensors"])
def test_large_weights_are_listed_unread(tmp_path, storage):
    tensors, x = weights("LSTM", 1500, 1500), noise(2, 1, 1500)
    size, path = sum(array.nbytes for array in tensors.values()), tmp_path / "model"
    nodes = []
    if storage == "constant":
        nodes = [applied("Constant", "", "W", value=numpy_helper.from_array(tensors.pop("W")))]
    model = node_model("LSTM", tensors, before=nodes)
    expected = joined(runtime_outputs(model, {"X": x})[0])
    onnx.save(model, path, save_as_external_data=storage == "external")
    if storage == "safetensors":
        call("rondo", "convert", path, "-o", path := tmp_path / "converted")
    assert_close(run(tmp_path, path, x), expected)
    assert peak_bytes("info", path) < size / 3


def applied(op, inputs, outputs="W", **attributes):
    return helper.make_node(op, inputs.split(), outputs.split(), **attributes)


def foldings():
    """Nodes that make W, [1, 4, 6], from V: its shape, their other tensors and their opset."""
    one = numpy_helper.from_array(np.float32([0.25]))
    return {
        "transpose": ([applied("Transpose", "V", perm=[1, 2, 0])], (6, 1, 4), {}, 17),
        "reversed axes": ([applied("Transpose", "V")], (6, 4, 1), {}, 17),
        "reshape": ([applied("Reshape", "V s")], (1, 3, 8), {"s": [0, -1, 6]}, 17),
        "squeeze": ([applied("Squeeze", "V a")], (1, 4, 1, 6), {"a": [-2]}, 17),
        "old axes": (
            [applied("Squeeze", "V", "U"), applied("Unsqueeze", "U", axes=[-3])],
            (4, 1, 6),
            {},
            11,
        ),
        "old slice": ([applied("Slice", "V", starts=[1, -4], ends=[2, 99])], (3, 7, 6), {}, 9),
        "stepped slice": (
            [applied("Slice", "V s e a t")],
            (1, 8, 12),
            {"s": [-1, 1], "e": [-99, 99], "a": [2, 1], "t": [-2, 2]},
            17,
        ),
        "split": ([applied("Split", "V s", "U W", axis=-1)], (1, 4, 8), {"s": [2, 6]}, 17),
        "equal split": ([applied("Split", "V", "U W", axis=1)], (1, 8, 6), {}, 17),
        "gather": ([applied("Gather", "V i")], (5, 6), {"i": [[4, -2, 0, 0]]}, 17),
        "tile": ([applied("Tile", "V r")], (1, 2, 2), {"r": [1, 2, 3]}, 17),
        "expand": ([applied("Expand", "V s")], (4, 1), {"s": [1, 1, 6]}, 17),
        "cast": (
            [applied("Cast", "V", "U", to=TensorProto.DOUBLE), applied("CastLike", "U R")],
            (1, 4, 6),
            {},
            17,
        ),
        "arithmetic": (
            [
                applied("Shape", "V", "s", start=-1),
                applied("ConstantOfShape", "s", "c", value=one),
                applied("Constant", "", "k", value_float=3.0),
                applied("Add", "V c", "a"),
                applied("Mul", "a V", "m"),
                applied("Sub", "c m", "d"),
                applied("Div", "d k"),
            ],
            (1, 4, 6),
            {},
            17,
        ),
    }


@pytest.mark.parametrize("case", foldings())
def test_weights_behind_operators(tmp_path, case):
    nodes, shape, tensors, opset = foldings()[case]
    tensors |= {"V": noise(*shape), "R": noise(1, 4, 4, scale=0.5)}
    model = node_model("RNN", tensors, before=nodes, opset=opset)
    assert_matches_runtime(tmp_path, model, noise(3, 2, 6))


@pytest.mark.parametrize(("axis", "shape"), [(1, (4,)), (2, (4,)), (0, (1, 4)), (None, (4,))])
def test_opset_6_broadcasts_from_an_axis(tmp_path, axis, shape):
    tensors, x = weights("RNN", width=4, bias=False), noise(3, 2, 4)
    scale, v = noise(*shape), tensors.pop("W")
    w = v * (scale.reshape(4, 1) if axis in (0, 1) else scale)
    expected = joined(runtime_outputs(node_model("RNN", tensors | {"W": w}), {"X": x})[0])
    nodes = [applied("Mul", "V s", broadcast=1, axis=axis)]
    model = node_model("RNN", tensors | {"V": v, "s": scale}, before=nodes, opset=6)
    assert_close(run(tmp_path, saved(tmp_path, model), x), expected)


def test_opset_1_concatenates_along_the_second_axis(tmp_path):
    tensors = {"V": noise(1, 2, 6), "R": noise(1, 4, 4)}
    model = node_model("RNN", tensors, before=[applied("Concat", "V V")], opset=1)
    assert info(saved(tmp_path, model))[0]["input"] == 6


@pytest.mark.parametrize(
    "stored", [np.float32([[[0.5, -1, 0, 2]]]), np.arange(4) / 4, np.int64(0), np.int32(1)]
)
@pytest.mark.parametrize("like", ["X", "computed"])
@pytest.mark.parametrize("order", ["cast first", "expand first"])
def test_a_learned_state_behind_castlike(tmp_path, stored, like, order):
    tensors = weights("GRU") | {"V": stored, "one": [1], "units": [4]}
    tensors["U"] = tensors.pop("W")
    steps = [("CastLike", like), ("Expand", "sizes")][:: 1 if order == "cast first" else -1]
    nodes = [
        applied("Tanh", "X", "computed"),
        applied("CastLike", f"U {like}"),
        applied("Shape", "X", "batch", start=1, end=2),
        applied("Concat", "one batch units", "sizes", axis=0),
        applied(steps[0][0], f"V {steps[0][1]}", "between"),
        applied(steps[1][0], f"between {steps[1][1]}", "initial_h"),
    ]
    assert_matches_runtime(tmp_path, node_model("GRU", tensors, before=nodes), noise(3, 2, 5))
    assert not info(tmp_path / "model.onnx")[0]["notes"]


@pytest.mark.parametrize("shape", [(), (4,), (1, 4), (3, 1, 1), (3, 1, 4)])
@pytest.mark.parametrize("layout", [0, 1])
def test_a_learned_state_of_any_rank_is_fitted_to_the_batch(tmp_path, shape, layout):
    tensors = weights("GRU") | {"V": noise(*shape), "layers": [3], "units": [4]}
    tensors |= {"one": [1], "two": [2], "axis": [0]}

    def model(layout):
        nodes = [
            applied("Shape", "X", "batch", start=1 - layout, end=2 - layout),
            applied("Concat", "layers batch units", "sizes", axis=0),
            applied("Expand", "V sizes", "all"),
            applied("Slice", "all one two axis", "own"),
            applied("Transpose", "own", "initial_h", perm=[layout, 1 - layout, 2]),
        ]
        return node_model("GRU", tensors, before=nodes, layout=layout)

    x = noise(3, 2, 5)
    expected = joined(runtime_outputs(model(0), {"X": x})[0])
    assert_close(run(tmp_path, saved(tmp_path, model(layout)), x, "--time-major"), expected)


def test_a_state_that_cannot_be_folded_is_not_taken_for_zero(tmp_path):
    tensors, x = weights("GRU") | {"V": noise(1, 2, 4)}, noise(3, 2, 5)
    model = node_model("GRU", tensors, before=[applied("Tanh", "V", "initial_h")])
    assert re.search("initial_h.*Tanh", refusal("info", saved(tmp_path, model)))
    np.save(tmp_path / "h.npy", np.tanh(tensors["V"]))
    assert_matches_runtime(tmp_path, model, x, "--input", f"initial_h={tmp_path / 'h.npy'}")


def test_layers_inside_functions(tmp_path):
    gru = applied("GRU", "x w r b", "y", hidden_size=4)
    gru.attribute.add(
        name="linear_before_reset", ref_attr_name="form", type=onnx.AttributeProto.INT
    )
    opsets = [helper.make_opsetid("", 17)]
    functions = [
        helper.make_function("local", "Layer", list("xwrb"), ["y"], [gru], opsets, ["form"]),
        helper.make_function(
            "local", "Flip", ["v"], ["t"], [applied("Transpose", "v", "t")], opsets
        ),
    ]
    nodes = [
        applied("Flip", "V", "W2", domain="local"),
        applied("Layer", "X W R B", "Y", domain="local", form=1),
        applied("Layer", "X W2 R B", "Z", domain="local", form=0),
    ]
    tensors, x = weights("GRU") | {"V": noise(5, 12, 1)}, noise(4, 2, 5)
    model = make_model(nodes, tensors, outputs=["Y", "Z"], functions=functions)
    for name, y in zip(["y", "y#2"], runtime_outputs(model, {"X": x}), strict=True):
        assert_close(run(tmp_path, saved(tmp_path, model), x, "--layer", name), joined(y))


class Exported(torch.nn.Module):
    def __init__(self, layer, start):
        super().__init__()
        self.layer, self.start = layer, start
        self.h0 = torch.nn.Parameter(torch.randn(2, 1, layer.hidden_size))

    def forward(self, x):
        if self.start == "expanded":
            return self.layer(x, self.h0.expand(-1, x.shape[1], -1).contiguous())[0]
        if self.start == "repeated":
            return self.layer(x, self.h0.repeat(1, x.shape[1], 1))[0]
        return self.layer(x)[0]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("dynamo", [False, True])
@pytest.mark.parametrize(
    ("kind", "options", "start"),
    [
        ("LSTM", {"num_layers": 2, "bidirectional": True}, "zero"),
        ("GRU", {"num_layers": 2}, "expanded"),
        ("GRU", {"bidirectional": True, "bias": False}, "repeated"),
        ("RNN", {"nonlinearity": "relu"}, "zero"),
    ],
)
def test_pytorch_exports(tmp_path, kind, options, start, dynamo):
    # At these sizes the newer exporter leaves the weights unfolded, in an external file.
    module = Exported(getattr(torch.nn, kind)(40, 64, **options), start).eval()
    batch = {"dynamic_shapes": ({1: "b"},)} if dynamo else {"dynamic_axes": {"x": {1: "b"}}}
    path = tmp_path / "model.onnx"
    example = (torch.randn(5, 3, 40),)
    torch.onnx.export(module, example, path, dynamo=dynamo, input_names=["x"], **batch)
    if not any(node.op_type == kind for node in onnx.load(path).graph.node):
        assert (kind, dynamo) == ("RNN", True)  # It writes every step out as plain operators.
        assert "no recurrent node" in refusal("info", path)
        return
    y = x = noise(7, 2, 40)
    for layer in info(path):
        y = run(tmp_path, path, y, "--layer", layer["name"])
    assert_close(y, module.double()(torch.from_numpy(x).double()).detach().numpy())


def recurrent_nodes(graph, outer=()):
    """Each recurrent node, with the graphs that it lies in."""
    for node in graph.node:
        if node.op_type in GATES:
            yield node, (*outer, graph)
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from recurrent_nodes(attribute.g, (*outer, graph))


def cut_out(node, graphs, opset):
    """A model of `node` and of whatever computes its weights, from zero state."""
    makers = {name: other for graph in graphs for other in graph.node for name in other.output}
    stored = {tensor.name: tensor for graph in graphs for tensor in graph.initializer}
    nodes, tensors = [], {}

    def need(name):
        if name in stored:
            tensors[name] = stored[name]
        elif makers[name] not in nodes:
            for source in filter(None, makers[name].input):
                need(source)
            nodes.append(makers[name])

    for name in node.input[1:4]:
        need(name)
    alone = helper.make_node(node.op_type, ["X", *node.input[1:4]], ["Y"])
    alone.attribute.extend(node.attribute)
    return make_model([*nodes, alone], tensors, opset=opset)


@pytest.mark.parametrize(
    "name",
    [
        "silero-vad-sequence/silero_vad_v6.onnx",
        "silero-vad/silero_vad.onnx",
        "dtln/model_1.onnx",
        "gtcrn/gtcrn.onnx",
        "gtcrn/gtcrn_simple.onnx",
    ],
)
def test_corpus_layers_match_the_runtime(corpus, tmp_path, name):
    model, layers = onnx.load(corpus / name), info(corpus / name)
    nodes = {node.name or node.output[0]: (node, at) for node, at in recurrent_nodes(model.graph)}
    assert sorted(layer["name"] for layer in layers) == sorted(nodes)
    converted = tmp_path / "all.safetensors"
    call("rondo", "convert", corpus / name, "-o", converted)
    opset = next(entry.version for entry in model.opset_import if not entry.domain)
    for layer in layers:
        x = noise(12, 3, layer["input"])
        expected = joined(runtime_outputs(cut_out(*nodes[layer["name"]], opset), {"X": x})[0])
        y = run(tmp_path, corpus / name, x, "--layer", layer["name"])
        assert_close(y, expected)
        assert np.array_equal(run(tmp_path, converted, x, "--layer", layer["name"]), y)


def test_a_model_without_recurrent_nodes_says_what_it_holds(corpus):
    assert re.search(
        r"no recurrent node.* \d+ MatMul", refusal("info", corpus / "dtln/model_2.onnx")
    )


def test_weights_that_are_graph_inputs(corpus, tmp_path):
    folder = corpus / "onnx-node-tests/test_gru_seq_length"
    data = folder / "test_data_set_0"
    command = ["run", folder / "model.onnx", data / "input_0.pb", "-o", tmp_path / "y.npy"]
    assert 'depends on "W"' in refusal(*command)
    command += [f"--input={name}={data}/input_{i}.pb" for i, name in enumerate("WRB", 1)]
    assert 'no input "Q"' in refusal(*command, f"--input=Q={data}/input_1.pb")
    call("rondo", *command)
    expected = numpy_helper.to_array(onnx.load_tensor(data / "output_0.pb"))
    assert_close(np.load(tmp_path / "y.npy")[-1:], expected)
