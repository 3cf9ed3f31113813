"""Times one Adam update of an LSTM, a conv net and a transformer block in PyTorch, on the CPU."""
import os
from typing import Callable

import torch
import torch.nn.functional as F
from torch import nn

from peers import report


def time_update(name: str, net: nn.Module, forward: Callable, x: torch.Tensor) -> None:
    y = torch.randn_like(forward(x))
    optimizer = torch.optim.Adam(net.parameters(), lr=3e-4, fused=True)

    def step() -> float:
        optimizer.zero_grad()
        loss = F.mse_loss(forward(x), y)
        loss.backward()
        optimizer.step()
        return loss.item()

    report("torch", "cpu", name, step)


torch.set_num_threads(len(os.sched_getaffinity(0)))

lstm = nn.LSTM(64, 64)
time_update("lstm", lstm, lambda x: lstm(x)[0][-1], torch.randn(128, 8, 64))

conv = nn.Sequential(
    nn.Conv2d(1, 32, 3), nn.ReLU(), nn.Conv2d(32, 64, 3), nn.ReLU(), nn.Flatten(), nn.Linear(64 * 24 * 24, 10)
)
time_update("conv", conv, conv, torch.randn(64, 1, 28, 28))

block = nn.TransformerEncoderLayer(128, 4, 512, dropout=0.0, batch_first=True, norm_first=True)
time_update("transformer", block, block, torch.randn(16, 128, 128))
