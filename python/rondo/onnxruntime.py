"""Runs the LSTM, GRU and RNN nodes of an unchanged ONNX model on rondo, inside ONNX Runtime."""

import json
import os
import tempfile
import threading
import weakref
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import onnxruntime

from rondo._native import Error

__all__ = ["InferenceSession", "library_path", "recurrent_share"]

_ModelSource = str | bytes | os.PathLike[str]
_Provider = str | tuple[str, dict[str, Any]]

_NAME = "rondo"
_CPU = "CPUExecutionProvider"
_options_with_rondo: weakref.WeakKeyDictionary[Any, dict[str, str]] = weakref.WeakKeyDictionary()
_registration = threading.Lock()


def library_path() -> str:
    """The plug-in, for `RegisterExecutionProviderLibrary` in any language."""
    path = Path(__file__).absolute().with_name("librondo_onnxruntime.so")
    if not path.exists():
        raise Error(
            f"{path} is missing. rondo was built without ONNX Runtime's headers; install it again "
            "with -C cmake.define.ONNXRUNTIME_INCLUDE_DIR=FOLDER"
        )
    return str(path)


def InferenceSession(
    path_or_bytes: _ModelSource,
    sess_options: onnxruntime.SessionOptions | None = None,
    *,
    weight_dtype: str | None = None,
    providers: Sequence[_Provider] | None = None,
    **keywords: Any,
) -> onnxruntime.InferenceSession:
    """ONNX Runtime's own session, with rondo just ahead of its CPU provider.

    `weight_dtype` "f16", "bf16" or "int8" holds the recurrent nodes' matrices in less memory, which
    is often faster. The other arguments are those of `onnxruntime.InferenceSession`.
    """
    if weight_dtype not in (None, "f32", "f16", "bf16", "int8"):
        raise Error(f"weight_dtype is {weight_dtype!r}; it must be 'f32', 'f16', 'bf16' or 'int8'")
    _register()
    options = sess_options or onnxruntime.SessionOptions()
    settings = {
        "weight_dtype": weight_dtype or "f32",
        "intra_op_num_threads": str(options.intra_op_num_threads),
    }
    chain = list(providers or [])
    if "provider_options" in keywords and (given := keywords.pop("provider_options")):
        chain = list(zip(map(_name_of, chain), given, strict=True))
    if _NAME not in onnxruntime.get_available_providers():
        _add_to_options(options, settings, chain)
        return onnxruntime.InferenceSession(path_or_bytes, options, **keywords)
    if _CPU not in map(_name_of, chain):
        chain.append(_CPU)  # Left to be implied, it draws a warning at each load.
    chain.insert([*map(_name_of, chain)].index(_CPU), (_NAME, settings))
    return onnxruntime.InferenceSession(path_or_bytes, options, chain, **keywords)


def recurrent_share(
    path_or_bytes: _ModelSource, inputs: Mapping[str, Any], *, threads: int = 1, runs: int = 10
) -> float:
    """The part of a model's time, from 0 to 1, that ONNX Runtime alone spends in recurrent nodes.

    It bounds what rondo can gain. `inputs` is what `InferenceSession.run` takes.
    """
    with tempfile.TemporaryDirectory() as folder:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.enable_profiling = True
        options.profile_file_prefix = os.path.join(folder, "profile")
        session = onnxruntime.InferenceSession(path_or_bytes, options, [_CPU])
        for _ in range(1 + runs):
            session.run(None, dict(inputs))
        events = json.loads(Path(session.end_profiling()).read_text())

    # The first run also allocates, and a node with a subgraph repeats the time of the nodes in it.
    first_end = min(event["ts"] + event["dur"] for event in events if event["name"] == "model_run")
    times_us: Counter[str] = Counter()
    for event in events:
        if event["name"].endswith("_kernel_time") and event["ts"] >= first_end:
            times_us[event["args"]["op_name"]] += event["dur"]
    total_us = times_us.total() - times_us["If"] - times_us["Loop"] - times_us["Scan"]
    return (times_us["LSTM"] + times_us["GRU"] + times_us["RNN"]) / max(total_us, 1)


def _add_to_options(
    options: onnxruntime.SessionOptions, settings: dict[str, str], chain: Sequence[_Provider]
) -> None:
    """ONNX Runtime 1.24 takes a plug-in only through the options, and then no list of providers."""
    if others := set(map(_name_of, chain)) - {_CPU}:
        version = onnxruntime.__version__
        raise Error(f"ONNX Runtime {version} cannot put rondo beside {min(others)}; upgrade it")
    if options not in _options_with_rondo:
        devices = {device.ep_name: device for device in onnxruntime.get_ep_devices()}
        options.add_provider_for_devices([devices[_NAME]], settings)
        options.add_provider_for_devices([devices[_CPU]], {})
        _options_with_rondo[options] = settings
    if _options_with_rondo[options] != settings:
        raise Error("these sess_options hold rondo with other settings already; pass new ones")


def _name_of(provider: _Provider) -> str:
    return provider if isinstance(provider, str) else provider[0]


def _register() -> None:
    """Loads the plug-in, unless this or other code has: a second time is an error."""
    if not hasattr(onnxruntime, "register_execution_provider_library"):
        raise Error(f"ONNX Runtime is {onnxruntime.__version__}; rondo needs 1.24 or later")
    with _registration:
        if all(device.ep_name != _NAME for device in onnxruntime.get_ep_devices()):
            onnxruntime.register_execution_provider_library(_NAME, library_path())
