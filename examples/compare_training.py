"""Trains one language model twice from one seed, on torch.nn and on rondo, and plots the losses.

python examples/compare_training.py [TEXT_FILE] [--device cpu|cuda] [--output curves.png]
"""

import argparse
import time
from pathlib import Path

import torch
from matplotlib.figure import Figure
from torch import Tensor, nn

import rondo.torch

SYMBOLS = 256
STEPS = 128
BATCH = 16


class LanguageModel(nn.Module):
    def __init__(self, hidden: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(SYMBOLS, 64)
        self.lstm = nn.LSTM(64, hidden, num_layers=2)
        self.head = nn.Linear(hidden, SYMBOLS)

    def forward(self, text: Tensor) -> Tensor:
        """The loss of predicting each byte of `text` [steps + 1, batch] from those before it."""
        logits = self.head(self.lstm(self.embedding(text[:-1]))[0])
        return nn.functional.cross_entropy(logits.flatten(0, 1), text[1:].flatten())


def train(text: Tensor, hidden: int, updates: int, use_rondo: bool) -> list[tuple[float, float]]:
    """The seconds elapsed and the loss, at each update."""
    torch.manual_seed(0)
    model = LanguageModel(hidden).to(text.device)
    if use_rondo:
        model = rondo.torch.convert(model)
    optimiser = torch.optim.Adam(model.parameters(), lr=5e-3)
    starts = torch.randint(len(text) - STEPS, (updates, BATCH), device=text.device)
    window = torch.arange(STEPS + 1, device=text.device)[:, None]

    # The first call loads or compiles kernels, on either side.
    model(text[starts[0] + window]).backward()
    curve, began = [], time.perf_counter()
    for start in starts:
        optimiser.zero_grad()
        loss = model(text[start + window])
        loss.backward()
        optimiser.step()
        value = loss.item()
        curve.append((time.perf_counter() - began, value))
    return curve


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("text", nargs="?", type=Path, help="default: rondo's own sources")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--hidden", type=int, default=128)
    parser.add_argument("--updates", type=int, default=300)
    parser.add_argument("--output", type=Path, default=Path("curves.png"))
    options = parser.parse_args()

    sources = Path(__file__).resolve().parents[1] / "src"
    files = [options.text] if options.text else sorted(sources.rglob("*.cpp"))
    try:
        data = bytearray().join(file.read_bytes() for file in files)
    except OSError as error:
        parser.error(str(error))
    if len(data) <= STEPS:
        parser.error(f"the text has {len(data)} bytes; it needs more than {STEPS}")
    text = torch.frombuffer(data, dtype=torch.uint8).to(options.device, torch.int64)

    figure = Figure(layout="constrained")
    axes = figure.add_subplot(xlabel="wall time (s)", ylabel="loss (nats a byte)")
    for name, use_rondo in (("torch.nn", False), ("rondo", True)):
        seconds, losses = zip(*train(text, options.hidden, options.updates, use_rondo), strict=True)
        print(f"{name:8}  loss {losses[-1]:.4f} after {seconds[-1]:.2f} s")
        axes.plot(seconds, losses, label=name)
    axes.legend(title=f"{options.updates} updates on {options.device}")
    figure.savefig(options.output)
    print(f"wrote {options.output}")


if __name__ == "__main__":
    main()
