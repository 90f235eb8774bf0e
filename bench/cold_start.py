"""How long a GPU program waits for its kernels when the cache is empty.

A tagger trains on 40 random shapes, with `torch.nn` and with rondo. Then `scan` makes its first
training step of each published cell. Each measurement has a process and a cache of its own.
"""

import argparse
import multiprocessing
import os
import random
import tempfile
import time
from collections.abc import Callable
from typing import Any

import torch
from published_cells import SUITE
from torch.utils import _pytree as tree

import rondo.torch

SHAPES = 40
NOTICEABLE_SECONDS = 0.1
TAGGERS = {"1 layer of 128": (100, 128, 1), "2 layers of 256": (128, 256, 2)}


def seconds_to_train(forward: Callable[[], Any]) -> float:
    start = time.perf_counter()
    tree.tree_leaves(forward())[0].sum().backward()
    torch.cuda.synchronize()
    return time.perf_counter() - start


def warm_pytorch() -> None:
    x = torch.randn(8, 8, device="cuda", requires_grad=True)
    seconds_to_train(lambda: x @ x)


def train_tagger(name: str, with_rondo: bool) -> str:
    width, hidden, layers = TAGGERS[name]
    tagger = torch.nn.LSTM(width, hidden, layers, bidirectional=True, device="cuda")
    if with_rondo:
        rondo.torch.enable()
    dice = random.Random(0)
    shapes = [(dice.randint(5, 100), dice.randint(1, 64), width) for _ in range(SHAPES)]
    inputs = [torch.randn(shape, device="cuda") for shape in shapes]
    first, *later = (seconds_to_train(lambda x=x: tagger(x)) for x in inputs)  # type: ignore[misc]
    waits = " ".join(f"{seconds:.1f}" for seconds in later if seconds > NOTICEABLE_SECONDS)
    side = "rondo" if with_rondo else "torch.nn"
    return f"{name}, {side}: first {first:.2f} s, the others {sum(later):.2f} s [{waits}]"


def scan_cell(index: int) -> str:
    kind, steps, batch, inputs, hidden = SUITE[index]
    cell: Any = kind(inputs, hidden).cuda()
    state, xs = cell.example(steps, batch)
    seconds = seconds_to_train(lambda: rondo.torch.scan(cell, state, xs, fallback=False)[1])
    return f"{kind.__name__}: first {seconds:.2f} s"


def report(measure: Callable[..., str], *arguments: Any) -> None:
    warm_pytorch()
    print(measure(*arguments), flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--match", default="", help="only the taggers and cells that have this")
    match = parser.parse_args().match
    runs: list[tuple[Any, ...]] = [
        (train_tagger, name, ours) for name in TAGGERS if match in name for ours in (False, True)
    ]
    runs += [(scan_cell, i) for i, row in enumerate(SUITE) if match in row[0].__name__]
    failures = 0
    for run in runs:
        with tempfile.TemporaryDirectory() as cache:
            os.environ["RONDO_CACHE_DIR"] = cache
            process = multiprocessing.get_context("fork").Process(target=report, args=run)
            process.start()
            process.join()
            failures += process.exitcode != 0
    return int(failures > 0)


if __name__ == "__main__":
    raise SystemExit(main())
