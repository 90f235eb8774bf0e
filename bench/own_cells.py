"""One training step of twelve published cells: `rondo.torch.scan` beside PyTorch's loops.

`eager` is the loop that users run today. `best` has the state-free work moved out of the loop by
hand and the rest compiled by `torch.compile`, and replays the whole step as a CUDA graph. Beside
it, `scan` is replayed as a graph too. On the CPU there is only `eager`, on one thread and in f32.
"""

import argparse
import copy
import json
import multiprocessing
import statistics
import sys
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from published_cells import SUITE
from torch import Tensor
from torch.utils import _pytree as tree

import rondo.torch

Work = Callable[[], list[Tensor]]

# Beside the loop in f64, in the first steps of the median sequence and in one gradient. A cell may
# be off by this much, or by twice as much as the eager loop.
MOST_ERRORS = {torch.float32: (1.5e-3, 3e-3), torch.bfloat16: (1e-2, 2.5e-2)}


def loop(step: Any, state: Any, xs: Any) -> tuple[Any, Any]:
    leaves, structure = tree.tree_flatten(xs)
    ys = []
    for x in zip(*(leaf.unbind(0) for leaf in leaves), strict=True):
        state, y = step(state, tree.tree_unflatten(list(x), structure))
        ys.append(y)
    return state, tree.tree_map(lambda *all_steps: torch.stack(all_steps), *ys)


def training_step(forward: Callable[[], Any], module: torch.nn.Module) -> Work:
    parameters = list(module.parameters())

    def work() -> list[Tensor]:
        ys = tree.tree_leaves(forward())
        return [*ys, *torch.autograd.grad(ys, parameters, [y.detach() for y in ys])]

    return work


def as_graph(work: Work) -> Work:
    with torch.cuda.stream(torch.cuda.Stream()):  # type: ignore[no-untyped-call]
        work(), work()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = work()

    def replay() -> list[Tensor]:
        graph.replay()
        return results

    return replay


def contenders(row: Any, device: str, dtype: torch.dtype, with_best: bool) -> dict[str, Work]:
    kind, steps, batch, inputs, hidden = row
    torch.manual_seed(0)
    cell = kind(inputs, hidden).to(device, dtype)
    state, xs = cell.example(steps, batch)
    state = tree.tree_map(Tensor.requires_grad_, state)
    works = {
        "scan": training_step(lambda: rondo.torch.scan(cell, state, xs, fallback=False)[1], cell),
        "eager": training_step(lambda: loop(cell, state, xs)[1], cell),
    }
    wide = copy.deepcopy(cell).double(), *tree.tree_map(Tensor.double, (state, xs))
    works["exact"] = training_step(lambda: loop(*wide)[1], wide[0])
    if device == "cpu":
        return works
    works["scan_graph"] = as_graph(works["scan"])
    if with_best:
        core = torch.compile(cell.core, dynamic=False)
        works["best"] = as_graph(training_step(lambda: loop(core, state, cell.ahead(xs))[1], cell))
    if kind.__name__ == "Lstm":
        layer = rondo.torch.LSTM(inputs, hidden, device=device, dtype=dtype)
        first = tuple(part[None] for part in state)
        works["built_in"] = as_graph(training_step(lambda: layer(xs, first)[0], layer))
    return works


def median_us(work: Work, device: str) -> float:
    times: list[float] = []
    while len(times) < 5 or (len(times) < 101 and sum(times) < 0.1):
        start = time.perf_counter()
        work()
        if device == "cuda":
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return statistics.median(times) * 1e6


def errors(results: list[Tensor], exact: list[Tensor]) -> tuple[float, float]:
    def relative(a: Tensor, b: Tensor, axes: Any = None) -> float:
        a, b = a.detach().double(), b.detach()
        return float(((a - b).norm(dim=axes) / b.norm(dim=axes).clamp_min(1e-30)).median())

    return relative(results[0][:10], exact[0][:10], (0, 2)), relative(results[-1], exact[-1])


def measure(row: Any, options: Any, all_ready: Any, card: Any, rows: Any) -> None:
    torch.set_num_threads(1)
    warnings.filterwarnings(
        "ignore", "The AccumulateGrad node"
    )  # Graphs are made on a side stream.
    torch.backends.cuda.matmul.allow_tf32 = True
    types = [torch.float32] if options.device == "cpu" else [torch.float32, torch.bfloat16]
    try:
        prepared = [contenders(row, options.device, dtype, not options.no_best) for dtype in types]
    finally:
        all_ready.wait()
    with card:
        for dtype, works in zip(types, prepared, strict=True):
            exact = works.pop("exact")()
            ours, eager = (errors(works[name](), exact) for name in ("scan", "eager"))
            limits = zip(ours, eager, MOST_ERRORS[dtype], strict=True)
            passed = all(error <= max(2 * plain, most) for error, plain, most in limits)
            found = {"error": ours[0], "gradient_error": ours[1]}
            times = {f"{name}_us": median_us(work, options.device) for name, work in works.items()}
            rows.append(
                {"cell": row[0].__name__, "type": str(dtype)[6:], "passed": passed} | found | times
            )


def report(rows: list[dict[str, Any]]) -> None:
    pairs = [("eager", "scan"), ("best", "scan_graph"), ("built_in", "scan_graph")]
    for row in rows:
        times = "  ".join(f"{key[:-3]} {us:.0f}" for key, us in row.items() if key.endswith("_us"))
        verdict = "" if row["passed"] else "  FAILED"
        print(
            f"{row['cell']:21} {row['type']:8} {times}  "
            f"errors {row['error']:.0e} {row['gradient_error']:.0e}{verdict}"
        )
    for dtype in dict.fromkeys(row["type"] for row in rows):
        for peer, ours in pairs:
            some = [
                row
                for row in rows
                if row["type"] == dtype and f"{peer}_us" in row and row["passed"]
            ]
            if ratios := [row[f"{peer}_us"] / row[f"{ours}_us"] for row in some]:
                mean = statistics.geometric_mean(ratios)
                print(
                    f"{dtype}: {mean:.2f} times as fast as {peer}, and at least {min(ratios):.2f}"
                )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--match", default="", help="only the cells whose names hold this")
    parser.add_argument("--no-best", action="store_true", help="leave out the peer that compiles")
    parser.add_argument("--json", type=Path)
    options = parser.parse_args()
    suite = [row for row in SUITE if options.match in row[0].__name__]
    # The cells compile side by side, each in a process, and are then timed one at a time.
    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager:
        shared = options, context.Barrier(len(suite)), context.Lock(), (collected := manager.list())
        workers = [context.Process(target=measure, args=(row, *shared)) for row in suite]
        for worker in workers:
            worker.start()
        for worker in workers:
            worker.join()
        names = [row[0].__name__ for row in suite]
        rows = sorted(collected, key=lambda row: names.index(row["cell"]))
    report(rows)
    if options.json:
        options.json.write_text(json.dumps(rows, indent=1))
    return int(any(worker.exitcode for worker in workers) or not all(row["passed"] for row in rows))


if __name__ == "__main__":
    sys.exit(main())
