"""Writes small, valid inputs for each fuzz target: `seeds.py FOLDER`."""

import io
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import safetensors.numpy
from onnx import TensorProto, helper, numpy_helper


def counting(*shape: int, dtype: str = "f4") -> np.ndarray:
    return np.arange(int(np.prod(shape))).reshape(shape).astype(dtype)


def npy() -> Iterator[bytes]:
    for i, dtype in enumerate(["<f4", ">f2", "<f8", "|b1", ">i2", "<u4", "<u8", "|i1"]):
        file = io.BytesIO()
        array = counting(*(2, 3, 1)[: i % 4], dtype=dtype)
        np.lib.format.write_array(file, array.T if i % 2 else array, (1 + i % 3, 0))
        yield file.getvalue()


def tensors() -> Iterator[bytes]:
    save = safetensors.numpy.save
    yield save({"a": counting(2, 0), "b": counting(3, dtype="i2")}, {"note": "é"})
    yield save({"c.weight_ih": counting(3, 2), "c.weight_hh": counting(3, 1, dtype="f2")})
    shapes = {"weight_ih": (8, 2), "weight_hh": (8, 1), "weight_hr": (1, 2), "bias_ih": (8,)}
    ends = ["_l0", "_l0_reverse", "_l1", "_l1_reverse"]
    yield save({name + end: counting(*shape) for name, shape in shapes.items() for end in ends})
    spec = "name=a prefix=a. cell=rnn_relu direction=reverse input=1 hidden=1 layers=1 projection=0"
    spec += " bias=false peephole=false leak=0.5 batch_first=true"
    metadata = dict(f"rondo.0.{pair}".split("=") for pair in spec.split())
    described = {f"a.weight_{side}_l0_rondo": counting(1, 1) for side in ("ih", "hh")}
    described["a.initial_h_rondo"] = counting(1, 2, 1)
    described["a.sequence_lens_rondo"] = counting(2, dtype="i4")
    yield save(described, metadata | {"rondo.format": "1", "rondo.count": "1"})


def node(op: str, inputs: str, outputs: str, **attributes: Any) -> onnx.NodeProto:
    """Every value's name is one letter, and "-" leaves an input out."""
    return helper.make_node(op, [name.strip("-") for name in inputs], list(outputs), **attributes)


def graph(nodes: list[onnx.NodeProto], **stored: Any) -> onnx.GraphProto:
    initializers = [
        value if isinstance(value, TensorProto) else numpy_helper.from_array(np.array(value), name)
        for name, value in stored.items()
    ]
    return helper.make_graph(nodes, "", [onnx.ValueInfoProto(name="x")], [], initializers)


def models() -> Iterator[bytes]:
    def model(nodes: list[onnx.NodeProto], functions: Any = (), **stored: Any) -> bytes:
        return helper.make_model(graph(nodes, **stored), functions=functions).SerializeToString()

    square, rnn = counting(1, 2, 2), node("RNN", "xwr", "y")
    lstm = {"w": counting(2, 4, 1), "b": counting(2, 8), "p": counting(2, 3)}
    options = {"direction": "bidirectional", "hidden_size": 1, "layout": 1, "input_forget": 0}
    lengths = counting(2, dtype="i4")
    yield model([node("LSTM", "xwwblhhp", "y", **options)], **lstm, l=lengths, h=counting(2, 2, 1))
    gru = node("GRU", "xww--x", "y", linear_before_reset=1, activations=["Sigmoid", "Tanh"])
    for kind in (TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.DOUBLE):
        yield model([gru], w=helper.make_tensor("w", kind, [1, 3, 1], [1, 2, 3]))
    leaky = node("RNN", "xww", "y", activations=["LeakyRelu"], activation_alpha=[0.5], clip=1.0)
    yield model([leaky], w=square)
    external = numpy_helper.from_array(square, "w")
    onnx.external_data_helper.set_external_data(external, "w.bin", 0, 16)
    yield model([rnn], w=external, r=square)

    half = numpy_helper.from_array(np.float32([0.5]))
    for nodes, stored in [
        ([node("Slice", "rseat", "w")], {"s": [-1], "e": [-9], "a": [2], "t": [-1]}),
        ([node("Split", "rs", "uv", axis=2), node("Concat", "vu", "w", axis=-1)], {"s": [1, 1]}),
        ([node("Split", "r", "vw", axis=2)], {}),
        ([node("Squeeze", "ra", "v"), node("Unsqueeze", "v", "w", axes=[0])], {"a": [0]}),
        (
            [node("Transpose", "r", "v", perm=[2, 0, 1]), node("Reshape", "vs", "w")],
            {"s": [1, 2, -1]},
        ),
        ([node("Gather", "ri", "v", axis=2), node("Tile", "vt", "w")], {"i": [1], "t": [1, 1, 3]}),
        ([node("Cast", "i", "v", to=10), node("Expand", "vs", "w")], {"i": [3], "s": [1, 2, 2]}),
        ([node("Constant", "", "c", value_floats=[1.0, 2.0]), node("Div", "rc", "w")], {}),
        ([node("Shape", "r", "s"), node("Mul", "ss", "m"), node("Expand", "rm", "w")], {}),
        ([node("Shape", "r", "s", start=0), node("ConstantOfShape", "s", "w", value=half)], {}),
    ]:
        yield model([*nodes, rnn], r=square, **stored)
    for start in (node("Expand", "rs", "e"), node("ConstantOfShape", "s", "e", value=half)):
        nodes = [node("Shape", "x", "s"), start, node("Slice", "eab", "h")]
        yield model([*nodes, node("RNN", "xrr--h", "y")], r=square, a=[0], b=[1])

    yield model([node("If", "x", "z", then_branch=graph([rnn], w=square))], r=square)
    inner = node("RNN", "xww", "y")
    inner.attribute.add(name="layout", ref_attr_name="l")
    function = helper.make_function("d", "F", ["x", "w"], ["w"], [inner], [], ["l"])
    yield model([node("F", "xr", "w", domain="d", l=1), rnn], [function], r=square)


def suites() -> Iterator[bytes]:
    text = "name,cell,pass,layers,directions,steps,batch,input,hidden\na,lstm,train,2,1,5,3,8,16\n"
    yield text.encode()
    yield text.replace(",", "\t").replace("\n", "\r\n").upper().encode("utf-16")
    yield (
        "# note\nHidden;input;batch;steps;directions;layers;pass;cell;name;projection;peephole\n"
        '4;2;1;1;2;1;infer;lstm;"a;b";2;true'
    ).encode("utf-8-sig")


def descriptors() -> Iterator[bytes]:
    yield b'l2t3mb4sic8slc5dhc8dic8_n"name" sic16\n'
    yield b"--reset # note\r\n--alg=VANILLA_LSTM --with-peephole=true,false \\\r\n--batch=0"
    yield b"--alg=LBR_GRU,LBR_AUGRU --prop=FWD_I,BWD_DW --direction=concat,sum --cfg=bf16 t2sic4"
    yield b"--alg=VANILLA_RNN --activation=RELU --tag=tnc:ldigo:ntc --flags=O --l=0,2 --mb=3 sic2"
    yield b"--with-projection=true --trivial-strides=false --attr-fpmath=tf32 sic3slc2dhc4dic3"
    yield "--match=.*a|^l1 --engine=gpu:0 --mode=C --batch=1 --batch=5".encode("utf-16")


def tunings() -> Iterator[bytes]:
    yield b'{"format": "rondo-tuning", "version": 1, "plans": {"lstm 8": "block", "\\u00e9": ""}}'
    yield b'{"format": "rondo-tuning", "version": 2, "plans": {}, "more": [[1.5, null, true]]}'


SEEDS = {
    "tuning": tunings,
    "descriptors": descriptors,
    "npy": npy,
    "safetensors": tensors,
    "onnx": models,
    "suite": suites,
}


def main(folder: Path) -> None:
    for target, seeds in SEEDS.items():
        (folder / target).mkdir(parents=True, exist_ok=True)
        for index, seed in enumerate(seeds()):
            (folder / target / str(index)).write_bytes(seed)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
