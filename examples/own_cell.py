"""Trains a cell of its own from one seed, as a plain loop and by `scan`, and plots the losses.

python examples/own_cell.py [--device cpu|cuda] [--output own_cell.png]

The task is to add the two values of a sequence that are marked.
"""

import argparse
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from matplotlib.figure import Figure
from torch import Tensor, nn

import rondo.torch

STEPS = 60
BATCH = 32
HIDDEN = 64


class NormedMinimalGate(nn.Module):
    """One gate decides how much of a normalised candidate replaces the state."""

    def __init__(self) -> None:
        super().__init__()
        self.both = nn.Linear(2 + HIDDEN, 2 * HIDDEN)
        self.norm = nn.LayerNorm(HIDDEN)

    def forward(self, h: Tensor, x: Tensor) -> tuple[Tensor, None]:
        gate, candidate = self.both(torch.cat([x, h], 1)).chunk(2, 1)
        return torch.lerp(h, torch.tanh(self.norm(candidate)), torch.sigmoid(gate - 3)), None


def plain_loop(step: nn.Module, h: Tensor, xs: Tensor) -> tuple[Tensor, None]:
    for x in xs:
        h, _ = step(h, x)
    return h, None


def train(run: Callable[..., Any], device: str, updates: int) -> list[tuple[float, float]]:
    """The seconds elapsed and the loss, at each update."""
    torch.manual_seed(0)
    cell, head = NormedMinimalGate().to(device), nn.Linear(HIDDEN, 1, device=device)
    optimiser = torch.optim.Adam([*cell.parameters(), *head.parameters()], lr=1e-2)

    def loss_of_a_batch() -> Tensor:
        values, order = torch.rand(2, STEPS, BATCH, device=device)
        marks = (order.argsort(0) < 2).float()
        h, _ = run(cell, values.new_zeros(BATCH, HIDDEN), torch.stack([values, marks], 2))
        return nn.functional.mse_loss(head(h)[:, 0], (values * marks).sum(0))

    loss_of_a_batch().backward()  # The first call traces the step and compiles its kernels.
    curve, began = [], time.perf_counter()
    for _ in range(updates):
        optimiser.zero_grad()
        loss = loss_of_a_batch()
        loss.backward()
        optimiser.step()
        value = loss.item()
        curve.append((time.perf_counter() - began, value))
    return curve


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--updates", type=int, default=400)
    parser.add_argument("--output", type=Path, default=Path("own_cell.png"))
    options = parser.parse_args()
    figure = Figure(figsize=(6, 4), layout="constrained")
    axes = figure.add_subplot(xlabel="seconds", ylabel="loss", yscale="log")
    for name, run in (("plain loop", plain_loop), ("rondo.torch.scan", rondo.torch.scan)):
        seconds, losses = zip(*train(run, options.device, options.updates), strict=True)
        print(f"{name}: loss {losses[0]:.3f} to {losses[-1]:.4f} in {seconds[-1]:.1f} s")
        axes.plot(seconds, losses, label=name)
    axes.legend()
    figure.savefig(options.output)


if __name__ == "__main__":
    main()
