"""Times rondo.torch beside torch.nn on a suite, as users call them: eager, with default flags.

A time is the wall clock around one call, until the device is idle again. Training is forward, and
the gradients of the input and all weights. The exit status is 1 if any results disagree.
"""

import argparse
import csv
import json
import statistics
import sys
import time
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

import rondo.torch

Row = dict[str, Any]
Work = Callable[[], Sequence[Tensor]]

DTYPES = {"float32": torch.float32, "float16": torch.float16, "bfloat16": torch.bfloat16}
CELLS = {"lstm": nn.LSTM, "gru": nn.GRU}
SIZES = ("layers", "directions", "steps", "batch", "input", "hidden")
# rondo's promise for gradients, as a relative L2 error. It is held against torch.nn in float32
# without TF32 on the same rounded inputs, which has an error of its own at float32's bound.
BOUNDS = {"f32": 2e-5, "tf32": 3e-3, "f16": 3e-3, "bf16": 2.5e-2}
FEWEST_ROUNDS = 3
BURST_SECONDS = 0.005


def read_suite(path: Path) -> list[Row]:
    with path.open(encoding="utf-8-sig", newline="") as file:
        rows = csv.DictReader(file, delimiter="\t")
        return [{**row, **{size: int(row[size]) for size in SIZES}} for row in rows]


def precision_of(dtype: str, device: torch.device) -> str:
    if dtype == "float32":
        return "tf32" if device.type == "cuda" and torch.backends.cudnn.allow_tf32 else "f32"
    return "f16" if dtype == "float16" else "bf16"


def workload_of(row: Row, precision: str, device: torch.device) -> rondo.Workload:
    direction = "concat" if row["directions"] == 2 else "forward"
    spec = rondo.Spec(row["cell"], row["input"], row["hidden"], row["layers"], direction)
    train = row["pass"] == "train"
    return rondo.Workload(
        spec, row["steps"], row["batch"], precision=precision, train=train, device=device
    )


def make_module(row: Row, device: torch.device, dtype: torch.dtype) -> nn.Module:
    sizes = (row["input"], row["hidden"], row["layers"])
    both = row["directions"] == 2
    module = CELLS[row["cell"]](*sizes, bidirectional=both, device=device, dtype=dtype)
    return module.train(row["pass"] == "train")


def make_work(module: nn.Module, x: Tensor, dy: Tensor, **keywords: Any) -> Work:
    if not module.training:
        return lambda: (module(x, **keywords)[0],)
    x = x.detach().requires_grad_()
    leaves = [x, *module.parameters()]

    def train() -> Sequence[Tensor]:
        y, _ = module(x, **keywords)
        return y.detach(), *torch.autograd.grad(y, leaves, dy)

    return train


def worst_error(actual: Sequence[Tensor], expected: Sequence[Tensor]) -> float:
    errors = [(a.float() - e).norm() / e.norm() for a, e in zip(actual, expected, strict=True)]
    return torch.stack(errors).max().item()  # NaN, if any is.


def median_times_us(works: Sequence[Work], device: torch.device, seconds: float) -> list[float]:
    """Takes turns in short bursts, so that a noisy moment falls on all sides alike."""
    wait = torch.cuda.synchronize if device.type == "cuda" else lambda: None
    samples: list[list[float]] = [[] for _ in works]
    rounds, end = 0, time.perf_counter() + seconds
    wait()
    while rounds < FEWEST_ROUNDS or time.perf_counter() < end:
        rounds += 1
        for work, times in zip(works, samples, strict=True):
            burst_end, stop = time.perf_counter() + BURST_SECONDS, 0.0
            while stop < burst_end:
                start = time.perf_counter()
                work()
                wait()
                stop = time.perf_counter()
                times.append(stop - start)
    return [1e6 * statistics.median(times) for times in samples]


def measure(row: Row, dtype: str, device: torch.device, seconds: float) -> Row:
    torch.manual_seed(0)
    theirs, ours = (make_module(row, device, DTYPES[dtype]) for _ in range(2))
    reference = make_module(row, device, torch.float32)
    for module in (rondo.torch.convert(ours), reference):
        module.load_state_dict(theirs.state_dict())
    like: dict[str, Any] = {"device": device, "dtype": DTYPES[dtype]}
    x = torch.randn(row["steps"], row["batch"], row["input"], **like)
    dy = torch.randn(row["steps"], row["batch"], row["directions"] * row["hidden"], **like) / 16

    with torch.set_grad_enabled(theirs.training):
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            expected = make_work(reference, x.float(), dy.float())()
        works = [make_work(module, x, dy) for module in (theirs, ours)]
        torch_error, rondo_error = (worst_error(work(), expected) for work in works)
        torch_us, rondo_us = median_times_us(works, device, seconds)
    return {
        "name": row["name"],
        "pass": row["pass"],
        "dtype": dtype,
        "torch_us": torch_us,
        "rondo_us": rondo_us,
        "ratio": torch_us / rondo_us,
        "torch_error": torch_error,
        "rondo_error": rondo_error,
        "agrees": rondo_error <= BOUNDS[precision_of(dtype, device)],
    }


def cost_of_resets(device: torch.device, seconds: float) -> float:
    """Training with 5% of the reset flags set, over training without flags."""
    module = rondo.torch.LSTM(512, 128, device=device)
    x, dy = (torch.randn(128, 8, width, device=device) for width in (512, 128))
    resets = torch.rand(128, 8, device=device) < 0.05
    works = [make_work(module, x, dy, resets=resets), make_work(module, x, dy)]
    flagged, plain = median_times_us(works, device, seconds)
    return flagged / plain


@torch.no_grad()
def cost_of_silence(seconds: float) -> float:
    """A state that decays into denormals on the CPU, over one that noise keeps alive."""
    module, noise = rondo.torch.LSTM(1, 32), torch.randn(48_100, 1, 1)
    module.get_parameter("bias_ih_l0").zero_()[32:64] = 3
    module.get_parameter("bias_hh_l0").zero_()
    silence = torch.cat((noise[:100], torch.zeros(48_000, 1, 1)))
    works = [lambda: module(silence), lambda: module(noise)]
    silent, noisy = median_times_us(works, torch.device("cpu"), seconds)
    return silent / noisy


def run_suite(suite: list[Row], dtype: str, device: torch.device, seconds: float) -> list[Row]:
    print(f"\n{dtype:<28}{'torch us':>12}{'rondo us':>12}{'ratio':>8}  errors: torch    rondo")
    results = []
    for row in suite:
        results.append(result := measure(row, dtype, device, seconds))
        line = "{name:<22}{pass:<6}{torch_us:12.1f}{rondo_us:12.1f}{ratio:8.2f}{torch_error:15.1e}"
        verdict = "" if result["agrees"] else "  DISAGREES"
        print(line.format(**result) + f"{result['rondo_error']:9.1e}{verdict}", flush=True)
    return results


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", nargs="?", type=Path, help="default: the device's own suite")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--dtype", nargs="+", choices=DTYPES, help="default: all on a GPU")
    parser.add_argument("--only", nargs="+", metavar="NAME", help="run these rows alone")
    parser.add_argument("--threads", type=int, help="default: PyTorch's")
    parser.add_argument("--seconds", type=float, default=0.2, help="for each row, at least")
    parser.add_argument("--json", type=Path, metavar="FILE")
    options = parser.parse_args()
    if reason := rondo.why_unavailable(options.device):
        parser.error(reason)
    options.device = torch.device(options.device)
    on_gpu = options.device.type == "cuda"
    options.dtype = options.dtype or (list(DTYPES) if on_gpu else ["float32"])
    path = options.suite or Path(__file__).with_name("gpu_suite.tsv" if on_gpu else "cpu_suite.tsv")
    try:
        rows = read_suite(path)
    except (OSError, KeyError, TypeError, ValueError) as error:
        parser.error(f"cannot read the suite {path}: {error!r}")
    options.rows = [row for row in rows if not options.only or row["name"] in options.only]
    if not options.rows:
        parser.error(f"{path} has no row to run")
    return options


def main() -> None:
    options = parse_options()
    device, seconds = options.device, options.seconds
    # torch.nn says this at every bfloat16 call, and printing it is not what is being timed.
    warnings.filterwarnings("ignore", "RNN module weights are not part of single contiguous")
    if options.threads:
        torch.set_num_threads(options.threads)
    name = f"{rondo.devices()[0].name}, {torch.get_num_threads()} threads"
    if device.type == "cuda":
        torch.cuda.set_device(device.index or 0)
        name = torch.cuda.get_device_name()
        precisions = [precision_of(dtype, device) for dtype in options.dtype]
        rondo.compile([workload_of(row, p, device) for row in options.rows for p in precisions])
    print(f"{name}; PyTorch {torch.__version__}")

    rows, means = [], {}
    for dtype in options.dtype:
        results = run_suite(options.rows, dtype, device, seconds)
        rows += results
        means[dtype] = statistics.geometric_mean(result["ratio"] for result in results)
        lowest = min(results, key=lambda result: result["ratio"])
        print(f"geometric mean {means[dtype]:.2f}; lowest {lowest['ratio']:.2f} ({lowest['name']})")

    costs = {"resets": cost_of_resets(device, seconds)}
    if device.type == "cpu":
        costs["silence"] = cost_of_silence(seconds)
    print("\nrondo's time with " + ", with ".join(f"{k}: {v:.2f}x" for k, v in costs.items()))
    if options.json:
        report = {"device": name, "torch": torch.__version__, "geometric_means": means}
        options.json.write_text(json.dumps({**report, "costs": costs, "rows": rows}, indent=1))
    if not all(row["agrees"] for row in rows):
        sys.exit(1)


if __name__ == "__main__":
    main()
