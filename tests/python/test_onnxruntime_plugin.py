"""The plug-in against ONNX Runtime's own kernels. Each test also checks who ran the nodes."""

import itertools
import json
import os
import re
import runpy
import subprocess
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto, helper

import rondo.onnxruntime
from command_line import assert_close
from onnx_support import make_model, node_model, noise, runtime_outputs, weights
from onnx_support import seeded as seeded
from support import ROOT, run_python

CPU = "CPUExecutionProvider"
# Its own RNN leaves the state of an empty sequence unwritten.
IS_OLDEST = onnxruntime.__version__.startswith("1.24.")
MODELS = runpy.run_path(str(ROOT / "bench/onnx_models.py"))
CELLS = {
    "lstm": ("LSTM", {}),
    "gru": ("GRU", {"linear_before_reset": 1}),
    "gru_reset_before": ("GRU", {}),
    "rnn_tanh": ("RNN", {}),
    "rnn_relu": ("RNN", {"activations": "Relu"}),
    "rnn_logistic": ("RNN", {"activations": "Sigmoid"}),
}


@pytest.fixture(autouse=True)
def profiles_in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def session_options(threads=1, **entries):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.enable_profiling = True
    for key, value in entries.items():
        options.add_session_config_entry(f"session.{key}", value)
    return options


def session_of(model, options=None, **keywords):
    source = model if isinstance(model, (bytes, Path)) else model.SerializeToString()
    return rondo.onnxruntime.InferenceSession(source, options or session_options(), **keywords)


def providers_of(session):
    """Who ran the recurrent nodes so far, in the order of their first calls."""
    events = json.loads(Path(session.end_profiling()).read_text())
    return [
        *{
            event["name"]: event["args"]["provider"]
            for event in events
            if event.get("args", {}).get("op_name") in ("LSTM", "GRU", "RNN")
        }.values()
    ]


def assert_matches_host(model, feeds, providers=("rondo",), options=None, bound=1e-5, **keywords):
    session = session_of(model, options, **keywords)
    results = session.run(None, feeds)
    assert providers_of(session) == list(providers)
    for actual, expected in zip(results, runtime_outputs(model, feeds), strict=True):
        assert_close(actual, expected, bound)
    return results


def full_node(cell, direction="forward", steps=6, batch=3, width=5, hidden=20, lengths=None):
    """A node with every input that its operator has, and values for all but the weights."""
    op, attributes = CELLS[cell]
    directions = 2 if direction == "bidirectional" else 1
    if "activations" in attributes:
        attributes = {"activations": [attributes["activations"]] * directions}
    tensors = weights(op, width, hidden, directions)
    feeds = {"initial_h": noise(directions, batch, hidden)}
    if op == "LSTM":
        tensors["P"] = noise(directions, 3 * hidden)
        feeds["initial_c"] = noise(directions, batch, hidden)
    if lengths is not None:
        feeds["sequence_lens"] = np.array(lengths, np.int32)
    model = node_model(op, tensors, feeds, direction=direction, **attributes)
    return model, feeds | {"X": noise(steps, batch, width)}


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize("cell", CELLS)
def test_every_cell_and_input(cell, direction):
    for steps, batch in itertools.product([1, 6], [1, 3]):
        assert_matches_host(*full_node(cell, direction, steps, batch))
    empty = [] if IS_OLDEST and cell.startswith("rnn") else [[3, 0, 6], [0, 0, 0]]
    for lengths in ([2, 6, 5], [6, 6, 6], *empty):
        assert_matches_host(*full_node(cell, direction, lengths=lengths))


@pytest.mark.parametrize("opset", [7, 14, 22])
@pytest.mark.parametrize("op", ["LSTM", "GRU", "RNN"])
def test_only_the_required_inputs(op, opset):
    model = node_model(op, weights(op, bias=False), opset=opset)
    assert_matches_host(model, {"X": noise(4, 2, 5)})


@pytest.mark.parametrize("wanted", [["Y"], ["Y_h"], ["Y_c"], ["Y", "Y_c"]])
@pytest.mark.parametrize("shape", [("forward", 1, 1), ("bidirectional", 6, 3)])
def test_absent_outputs(wanted, shape):
    model, feeds = full_node("lstm", *shape)
    (node,) = model.graph.node
    node.output[:] = [name if name in wanted else "" for name in node.output]
    for output in [output for output in model.graph.output if output.name not in wanted]:
        model.graph.output.remove(output)
    assert_matches_host(model, feeds)


def test_shapes_may_change_between_calls():
    model = node_model("LSTM", weights("LSTM"))
    session = session_of(model)
    for steps, batch in [(1, 1), (300, 1), (1, 7), (1, 1), (2000, 2), (2, 1)]:
        feeds = {"X": noise(steps, batch, 5)}
        assert_close(session.run(None, feeds)[0], runtime_outputs(model, feeds)[0], 1e-5)
    assert providers_of(session) == ["rondo"]


def test_no_steps_and_no_sequences():
    session = session_of(node_model("LSTM", weights("LSTM"), ["initial_h"]))
    y, h, c = session.run(None, {"X": noise(0, 2, 5), "initial_h": noise(1, 2, 4)})
    assert y.shape == (0, 1, 2, 4) and h.shape == c.shape == (1, 2, 4)
    assert not h.any() and not c.any()
    y, h, _ = session.run(None, {"X": noise(3, 0, 5), "initial_h": noise(1, 0, 4)})
    assert y.shape == (3, 1, 0, 4) and h.shape == (1, 0, 4)


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf, 3e38])
@pytest.mark.parametrize("cell", CELLS)
def test_results_are_finite_wherever_the_hosts_are(cell, bad):
    for shape in [("forward", 1, 1), ("bidirectional", 6, 3)]:
        model, clean = full_node(cell, *shape)
        session = session_of(model)
        clean_results = session.run(None, clean)
        for name in clean:
            feeds = clean | {name: clean[name].copy()}
            feeds[name][0, -1, :2] = bad
            results = zip(session.run(None, feeds), runtime_outputs(model, feeds), strict=True)
            for (actual, hosts), before in zip(results, clean_results, strict=True):
                assert np.isfinite(actual[np.isfinite(hosts)]).all(), name
                np.testing.assert_array_equal(actual[..., :-1, :], before[..., :-1, :])
        assert providers_of(session) == ["rondo"]


@pytest.mark.parametrize(
    ("op", "attributes", "reason"),
    [
        ("LSTM", {"clip": 0.1}, "it has clip"),
        ("LSTM", {"input_forget": 1}, "its input_forget is not 0"),
        ("GRU", {"activations": ["HardSigmoid", "Tanh"]}, "its activations are HardSigmoid Tanh"),
        ("RNN", {"activations": ["Softsign"]}, "its activations are Softsign"),
    ],
)
def test_a_node_that_rondo_cannot_run_stays_with_the_host(op, attributes, reason, capfd, request):
    onnxruntime.set_default_logger_severity(1)
    request.addfinalizer(lambda: onnxruntime.set_default_logger_severity(2))
    model = node_model(op, weights(op), name="odd", **attributes)
    assert_matches_host(model, {"X": noise(4, 2, 5)}, [CPU], bound=0)
    assert f'rondo declines node "odd": {reason}' in capfd.readouterr().err


def test_weights_that_may_change_stay_with_the_host():
    tensors = weights("GRU")
    feeds = {"X": noise(4, 2, 5), "B": noise(1, 24)}
    assert_matches_host(node_model("GRU", tensors, ["B"]), feeds, [CPU], bound=0)
    del tensors["B"]
    assert_matches_host(node_model("GRU", tensors, ["B"]), feeds, [CPU], bound=0)


def test_a_weight_beyond_f16_stays_with_the_host():
    tensors = weights("LSTM")
    tensors["W"][0, 0, 0] = 1e5
    model, feeds = node_model("LSTM", tensors), {"X": noise(4, 2, 5)}
    assert_matches_host(model, feeds, [CPU], weight_dtype="f16", bound=0)
    assert_matches_host(model, feeds)


def test_rnn_nodes_with_different_activations():
    nodes = [
        helper.make_node("RNN", ["X", "W", "R"], [name], name, hidden_size=4, activations=[name])
        for name in ("Relu", "Tanh")
    ]
    model = make_model(nodes, weights("RNN", bias=False), outputs=["Relu", "Tanh"])
    session, feeds = session_of(model), {"X": noise(4, 2, 5)}
    assert_close(np.array(session.run(None, feeds)), runtime_outputs(model, feeds), 1e-5)
    assert sorted(providers_of(session)) == [CPU, "rondo"]


def test_portable_kernels_would_be_slower(tmp_path):
    if "portable" not in rondo.cpu_targets():
        pytest.skip("this build has no portable kernels")
    (tmp_path / "model.onnx").write_bytes(node_model("GRU", weights("GRU")).SerializeToString())
    program = """
import pathlib, test_onnxruntime_plugin as tests
session = tests.session_of(pathlib.Path("model.onnx"))
session.run(None, {"X": tests.noise(4, 2, 5)})
print(*tests.providers_of(session))
"""
    assert run_python("-c", program, RONDO_CPU_TARGET="portable").split() == [CPU]


def test_a_node_in_a_loop():
    def declared(name, kind=TensorProto.FLOAT, shape=None):
        return helper.make_tensor_value_info(name, kind, shape)

    body = helper.make_graph(
        [
            helper.make_node("GRU", ["X", "W", "R", "B", "", "h"], ["", "next"], hidden_size=4),
            helper.make_node("Identity", ["go"], ["go_on"]),
        ],
        "body",
        [declared("i", TensorProto.INT64, []), declared("go", TensorProto.BOOL, []), declared("h")],
        [declared("go_on", TensorProto.BOOL, []), declared("next")],
    )
    loop = helper.make_node("Loop", ["count", "", "first"], ["Y"], body=body)
    tensors = weights("GRU") | {"count": np.int64(3), "first": noise(1, 2, 4)}
    assert_matches_host(make_model([loop], tensors), {"X": noise(4, 2, 5)})


@pytest.mark.parametrize(("weight_dtype", "bound"), [("f16", 1e-3), ("bf16", 1e-2)])
def test_16_bit_weights(weight_dtype, bound):
    model, feeds = full_node("lstm", "bidirectional")
    y = assert_matches_host(model, feeds, weight_dtype=weight_dtype, bound=bound)[0]
    exact = runtime_outputs(model, feeds)[0]
    assert np.linalg.norm(y - exact) > bound / 50 * np.linalg.norm(exact)


def test_without_prepacking():
    assert_matches_host(*full_node("lstm"), options=session_options(disable_prepacking="1"))


@pytest.mark.parametrize("suffix", ["onnx", "ort"])
def test_a_saved_optimised_model(tmp_path, suffix):
    model, feeds = full_node("rnn_relu")
    options = session_options()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(tmp_path / f"saved.{suffix}")
    expected = assert_matches_host(model, feeds, options=options)
    session = session_of(tmp_path / f"saved.{suffix}")
    np.testing.assert_array_equal(session.run(None, feeds)[0], expected[0])
    assert providers_of(session) == ["rondo"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"X": (6, 3, 7)}, r"X has shape \[6, 3, 7\]; this node needs \[steps, batch, 5\]"),
        ({"X": (6, 5)}, r"X has shape \[6, 5\]"),
        (
            {"initial_h": (1, 2, 20)},
            r"initial_h has shape \[1, 2, 20\]; this node needs \[1, 3,",
        ),
        ({"initial_c": (3, 20)}, r"initial_c has shape \[3, 20\]"),
        ({"sequence_lens": [1, 2]}, r"sequence_lens has shape \[2\]; this node needs \[3\]"),
        ({"sequence_lens": [1, 7, 2]}, "sequence_lens holds 7; it must be from 0 to 6"),
        ({"sequence_lens": [1, -1, 2]}, "sequence_lens holds -1"),
    ],
)
def test_a_bad_input_is_named(change, message):
    model, feeds = full_node("lstm", lengths=[1, 2, 3])
    ((name, value),) = change.items()
    bad = np.array(value, np.int32) if name == "sequence_lens" else noise(*value)
    session = session_of(model)
    with pytest.raises(Exception, match=message):
        session.run(None, feeds | {name: bad})
    assert_close(session.run(None, feeds)[0], runtime_outputs(model, feeds)[0], 1e-5)


@pytest.mark.parametrize("threads", [0, 2, 5])
@pytest.mark.parametrize("spinning", ["0", "1"])
def test_on_the_sessions_threads(threads, spinning):
    for cell, *shape in [
        ("lstm", "forward", 1, 1, 300, 300),
        ("gru_reset_before", "reverse", 30, 1, 64, 256),
        ("lstm", "bidirectional", 20, 9, 64, 96),
    ]:
        options = session_options(threads, **{"intra_op.allow_spinning": spinning})
        assert_matches_host(*full_node(cell, *shape), options=options)


def test_it_starts_no_thread():
    model, feeds = full_node("lstm", "bidirectional", 50, 8, 128, 256)
    before = set(os.listdir("/proc/self/task"))
    session = session_of(model, session_options(threads=2))
    session.run(None, feeds)
    assert len(set(os.listdir("/proc/self/task")) - before) == 1  # The host's second thread.
    assert providers_of(session) == ["rondo"]


@pytest.mark.parametrize("threads", [1, 2])
def test_concurrent_runs(threads):
    model = node_model("LSTM", weights("LSTM", 64, 128))
    session = session_of(model, session_options(threads, disable_prepacking="1"))
    calls = [{"X": noise(*shape, 64)} for shape in [(1, 1), (40, 1), (9, 5), (1, 3)] * 10]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda feeds: session.run(None, feeds)[0], calls))
    assert providers_of(session) == ["rondo"]
    for feeds, y in zip(calls, results, strict=True):
        assert_close(y, runtime_outputs(model, feeds)[0], 1e-5)


def registered_by_hand(model, settings):
    """As a program in another language does it, once the library is registered."""
    session_of(model)
    options = session_options()
    devices = [device for device in onnxruntime.get_ep_devices() if device.ep_name == "rondo"]
    options.add_provider_for_devices(devices, settings)
    return onnxruntime.InferenceSession(model.SerializeToString(), options, enable_fallback=0)


def test_a_pool_that_is_smaller_than_the_option_says():
    model, feeds = full_node("lstm", "bidirectional", 20, 9, 64, 96)
    session = registered_by_hand(model, {"intra_op_num_threads": "200"})
    assert_close(session.run(None, feeds)[0], runtime_outputs(model, feeds)[0], 1e-5)
    assert providers_of(session) == ["rondo"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"weight_dtype": "f64"}, 'weight_dtype is "f64"; it must be f32, f16, bf16 or int8'),
        ({"intra_op_num_threads": "2x"}, 'intra_op_num_threads is "2x"'),
        ({"intra_op_num_threads": "99999999999"}, 'intra_op_num_threads is "99999999999"'),
        ({"weights": "f16"}, 'there is no option "weights"'),
    ],
)
def test_a_bad_option_is_named(settings, message, capfd):
    with pytest.raises(Exception, match=message):
        registered_by_hand(full_node("gru")[0], settings)


def test_the_session_is_the_hosts_own_and_loads_silently(capfd, recwarn):
    job = MODELS["random_job"]("GRU", 1, 1, 100, 1, 8, 8)
    session = rondo.onnxruntime.InferenceSession(job.model)
    job.run(session)
    assert type(session) is onnxruntime.InferenceSession
    assert session.get_providers() == ["rondo", CPU]
    assert capfd.readouterr() == ("", "") and not recwarn.list
    with pytest.raises(rondo.Error, match="weight_dtype is 'f8'"):
        session_of(job.model, weight_dtype="f8")


def test_the_hosts_own_arguments():
    model, feeds = full_node("gru")
    options = session_options()
    assert_matches_host(model, feeds, options=options, providers=["rondo"])
    for keywords in [{}, {"providers": [CPU]}, {"providers": [CPU], "provider_options": [{}]}]:
        assert session_of(model, options, **keywords).get_providers() == ["rondo", CPU]


def test_the_library_exports_only_its_entry_points():
    path = rondo.onnxruntime.library_path()
    symbols = subprocess.check_output(["nm", "-D", "--defined-only", path], text=True)
    assert set(symbols.split()[2::3]) == {"CreateEpFactories", "ReleaseEpFactory"}


def test_the_recurrent_share():
    job = MODELS["random_job"]("LSTM", 1, 1, 100, 1, 8, 8)
    assert 0 < rondo.onnxruntime.recurrent_share(job.model, job.calls[0]) < 1
    model, feeds = full_node("gru")
    assert rondo.onnxruntime.recurrent_share(model.SerializeToString(), feeds) in (0, 1)


@pytest.mark.parametrize(
    ("name", "nodes"),
    [("silero,", 1), ("silero v6", 1), ("dtln", 2), ("gtcrn,", 14), ("gtcrn_simple", 14)],
)
def test_a_trained_model(corpus, name, nodes):
    (job,) = (job for job in MODELS["trained_jobs"](corpus) if job.name.startswith(name))
    job = replace(job, calls=job.calls[:40])
    session = session_of(job.model)
    assert_close(job.run(session), job.run(onnxruntime.InferenceSession(job.model)), 1e-5)
    assert providers_of(session) == ["rondo"] * nodes


def test_a_stream_recovers_from_a_nan(corpus):
    job = next(MODELS["trained_jobs"](corpus))
    clean = job.run(rondo.onnxruntime.InferenceSession(job.model))
    job.calls[20]["input"][0, 300] = np.nan
    speech = job.run(rondo.onnxruntime.InferenceSession(job.model))
    assert np.isfinite(speech).all() and (speech[:20] == clean[:20]).all()
    assert ((speech > 0.5) == (clean > 0.5))[40:].mean() > 0.97


def test_the_manuals_examples(tmp_path):
    job = MODELS["random_job"]("LSTM", 1, 1, 200, 1, 8, 8)
    (tmp_path / "model.onnx").write_bytes(job.model)
    page = (ROOT / "docs/onnxruntime.md").read_text()
    names = {}
    exec("\n".join(re.findall(r"^```python\n(.*?)^```", page, re.M | re.S)), names)
    assert names["outputs"][0].shape == (200, 1, 64) and 0 < names["share"] < 1


def test_the_benchmark(tmp_path):
    options = ("--match", "RNN", "--rounds", 1, "--seconds", 0, "--json", tmp_path / "rows.json")
    run_python(ROOT / "bench/onnxruntime_plugin.py", *options)
    rows = json.loads((tmp_path / "rows.json").read_text())["rows"]
    assert [(row["threads"], row["agrees"]) for row in rows] == [(1, True), (0, True)]
