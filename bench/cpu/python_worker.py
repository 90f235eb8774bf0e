"""PyTorch or ONNX Runtime in the CPU comparison; worker.h gives the protocol.

Usage: python_worker.py torch|onnxruntime|onnxruntime_int8 THREADS
"""

import functools
import importlib
import json
import logging
import math
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Arrays = dict[str, NDArray[Any]]
Work = Callable[[], object]
# The ways to do the work, of which the fastest counts, and the results.
Prepared = tuple[list[Work], Arrays]

# Where each of ONNX's gates stands in PyTorch's order.
ONNX_GATES = {"lstm": [0, 3, 1, 2], "gru": [1, 0, 2]}


def state_names(row: dict[str, Any]) -> str:
    return "hc" if row["cell"] == "lstm" else "h"


def prepare_torch(row: dict[str, Any], data: Arrays, threads: int) -> Prepared:
    import torch

    torch.set_num_threads(threads)
    module = getattr(torch.nn, row["cell"].upper())(
        row["input"], row["hidden"], row["layers"], bidirectional=row["directions"] == 2
    )
    names = list(module.state_dict())
    tensors = {name: torch.from_numpy(array).clone() for name, array in data.items()}
    module.load_state_dict({name: tensors[name] for name in names})
    x = tensors["x"]
    state = (tensors["h0"], tensors["c0"]) if row["cell"] == "lstm" else tensors["h0"]
    outputs = "y" + state_names(row)

    def forward() -> list[torch.Tensor]:
        y, final = module(x, state)
        return [y, *final] if isinstance(final, tuple) else [y, final]

    def train() -> list[torch.Tensor]:
        results = forward()
        seeds = [tensors["d" + name] for name in outputs]
        return [*results, *torch.autograd.grad(results, [x, *module.parameters()], seeds)]

    def without_onednn() -> None:
        torch.backends.mkldnn.enabled = False  # type: ignore[assignment]
        module(x, state)
        torch.backends.mkldnn.enabled = True  # type: ignore[assignment]

    torch.set_grad_enabled(row["pass"] == "train")
    if row["pass"] == "train":
        x.requires_grad_()
        labels = [*outputs, "dx", *("d" + name for name in names)]
        return [train], {n: t.detach().numpy() for n, t in zip(labels, train(), strict=True)}
    module.eval()
    works: list[Work] = [lambda: module(x, state)]
    if row["cell"] == "lstm" and row["steps"] == 1:
        works.append(without_onednn)  # The oneDNN path repacks the weights on every call.
    return works, {n: t.numpy() for n, t in zip(outputs, forward(), strict=True)}


def onnx_weights(row: dict[str, Any], data: Arrays, layer: int) -> Arrays:
    order = ONNX_GATES[row["cell"]]
    suffixes = ["", "_reverse"][: row["directions"]]

    def stacked(field: str) -> NDArray[Any]:
        gates = [np.split(data[f"{field}_l{layer}{suffix}"], len(order)) for suffix in suffixes]
        return np.stack([np.concatenate([parts[gate] for gate in order]) for parts in gates])

    return {
        f"W{layer}": stacked("weight_ih"),
        f"R{layer}": stacked("weight_hh"),
        f"B{layer}": np.concatenate([stacked("bias_ih"), stacked("bias_hh")], axis=1),
    }


def onnx_model(row: dict[str, Any], data: Arrays) -> tuple[bytes, Arrays, Arrays]:
    """Returns the model, and arrays for its inputs and outputs."""
    from onnx import TensorProto, helper, numpy_helper

    directions = row["directions"]
    attributes = {
        "hidden_size": row["hidden"],
        "direction": "bidirectional" if directions == 2 else "forward",
        **({"linear_before_reset": 1} if row["cell"] == "gru" else {}),
    }
    constants: Arrays = {"flat": np.array([0, 0, -1], np.int64), "axis": np.array([1], np.int64)}
    inputs: Arrays = {"x": data["x"]}
    outputs: Arrays = {}
    nodes = []
    current = "x"
    for layer in range(row["layers"]):
        weights = onnx_weights(row, data, layer)
        own = slice(layer * directions, (layer + 1) * directions)
        first = {f"{name}0.{layer}": data[name + "0"][own] for name in state_names(row)}
        last = {f"{name}.{layer}": np.empty_like(data["h0"][own]) for name in state_names(row)}
        constants |= weights
        inputs |= first
        outputs |= last
        raw, swapped = f"raw{layer}", f"swapped{layer}"
        reads = [current, *weights, "", *first]
        nodes.append(helper.make_node(row["cell"].upper(), reads, [raw, *last], **attributes))
        current = "y" if layer + 1 == row["layers"] else f"y{layer}"
        if directions == 1:
            nodes.append(helper.make_node("Squeeze", [raw, "axis"], [current]))
        else:
            nodes.append(helper.make_node("Transpose", [raw], [swapped], perm=[0, 2, 1, 3]))
            nodes.append(helper.make_node("Reshape", [swapped, "flat"], [current]))
    outputs["y"] = np.empty((row["steps"], row["batch"], directions * row["hidden"]), np.float32)

    def describe(arrays: Arrays) -> list[Any]:
        return [
            helper.make_tensor_value_info(name, TensorProto.FLOAT, array.shape)
            for name, array in arrays.items()
        ]

    initializers = [numpy_helper.from_array(array, name) for name, array in constants.items()]
    graph = helper.make_graph(nodes, "layers", describe(inputs), describe(outputs), initializers)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    return model.SerializeToString(), inputs, outputs


def quantised(model: bytes) -> bytes:
    """As its users do it. The LSTM nodes become DynamicQuantizeLSTM."""
    from onnxruntime.quantization import quantize_dynamic

    logging.disable()
    with tempfile.TemporaryDirectory() as folder:
        plain, result = Path(folder) / "f32.onnx", Path(folder) / "int8.onnx"
        plain.write_bytes(model)
        quantize_dynamic(plain, result, op_types_to_quantize=["LSTM"])
        return result.read_bytes()


def prepare_onnxruntime(
    row: dict[str, Any], data: Arrays, threads: int, int8: bool = False
) -> Prepared:
    onnxruntime = importlib.import_module("onnxruntime")
    model, inputs, outputs = onnx_model(row, data)
    if int8:
        model = quantised(model)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    binding = session.io_binding()
    for name, array in inputs.items():
        binding.bind_cpu_input(name, array)
    for name, array in outputs.items():
        binding.bind_output(name, "cpu", 0, np.float32, array.shape, array.ctypes.data)

    def run(_bound_memory: object = (inputs, outputs)) -> None:
        session.run_with_iobinding(binding)

    run()
    return [run], {"y": outputs["y"]}


def minimum_us(work: Work, seconds: float) -> float:
    """As in timing.h."""
    best, spent, calls = math.inf, 0.0, 1
    while spent == 0 or spent < seconds:
        start = time.perf_counter()
        for _ in range(calls):
            work()
        elapsed = time.perf_counter() - start
        spent += elapsed
        best = min(best, elapsed / calls)
        calls = max(1, int(1e-3 / best))
    return best * 1e6


def main() -> None:
    peer, threads = sys.argv[1], int(sys.argv[2])
    package, _, int8 = peer.partition("_")
    prepare = (
        prepare_torch
        if package == "torch"
        else functools.partial(prepare_onnxruntime, int8=bool(int8))
    )
    works: list[Work] = []
    for line in sys.stdin:
        request = json.loads(line)
        reply: dict[str, Any] = {}
        try:
            if "time" in request:
                reply["time_us"] = min(minimum_us(work, request["time"]) for work in works)
            elif "load" in request:
                data = {file.stem: np.load(file) for file in Path(request["inputs"]).glob("*.npy")}
                works, results = prepare(request["row"], data, threads)
                for name, array in results.items():
                    np.save(Path(request["folder"]) / f"{name}.npy", array)
            else:
                reply["version"] = importlib.import_module(package).__version__
        except Exception as error:  # The comparison reports it, and goes on without this peer.
            reply["error"] = f"{type(error).__name__}: {error}"
        print(json.dumps(reply), flush=True)


if __name__ == "__main__":
    main()
