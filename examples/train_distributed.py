"""Trains a GRU to predict noisy tones, with DistributedDataParallel: one process a GPU, or on CPUs.

torchrun --standalone --nproc-per-node 2 examples/train_distributed.py [--device cpu|cuda]
"""

import argparse
import os

import torch
from torch import Tensor, distributed, nn

import rondo.torch


class Forecaster(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.gru = nn.GRU(1, 64)
        self.head = nn.Linear(64, 1)

    def forward(self, signal: Tensor) -> Tensor:
        return self.head(self.gru(signal)[0])


def tones(steps: int, batch: int, device: torch.device) -> Tensor:
    """[steps, batch, 1], each sequence with its own pitch and phase."""
    pitch, phase = torch.rand(2, batch, 1, device=device)
    time = torch.arange(steps, device=device)[:, None, None]
    return torch.sin((0.1 + 0.5 * pitch) * time + 2 * torch.pi * phase)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", choices=["cpu", "cuda"])
    parser.add_argument("--updates", type=int, default=300)
    options = parser.parse_args()
    if "LOCAL_RANK" not in os.environ:
        parser.error("start it with: " + __doc__.splitlines()[-1])

    has_gpus = torch.cuda.device_count() >= int(os.environ["LOCAL_WORLD_SIZE"])
    device = torch.device("cpu")
    if options.device == "cuda" or (options.device is None and has_gpus):
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
    distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")

    # Each process draws its own data. DDP gives all of them the weights of the first.
    torch.manual_seed(distributed.get_rank())
    model = nn.parallel.DistributedDataParallel(rondo.torch.convert(Forecaster()).to(device))
    optimiser = torch.optim.Adam(model.parameters(), lr=1e-2)
    for update in range(options.updates):
        clean = tones(101, 32, device)
        noisy = clean + 0.1 * torch.randn_like(clean)
        loss = nn.functional.mse_loss(model(noisy[:-1]), clean[1:])
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        if distributed.get_rank() == 0 and (update % 50 == 0 or update == options.updates - 1):
            print(f"update {update:4}  loss {loss.item():.5f}")
    distributed.destroy_process_group()


if __name__ == "__main__":
    main()
