"""Times one Adam update of an LSTM, two conv nets and a transformer block in PyTorch.

usage: layers.py cpu|gpu [workload ...]
As in peers.py, each call takes its batch from the host and returns its loss to it.
"""
import os
import sys
from typing import Callable

import torch
import torch.nn.functional as F
from torch import nn

from peers import report


def time_update(device: str, name: str, net: nn.Module, forward: Callable, x: torch.Tensor) -> None:
    gpu = device == "gpu"
    dev = "cuda" if gpu else "cpu"
    host = [x, torch.randn_like(forward(x))]
    optimizer = torch.optim.Adam(net.to(dev).parameters(), lr=3e-4, fused=True, capturable=gpu)

    def step(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        optimizer.zero_grad()
        loss = F.mse_loss(forward(x), y)
        loss.backward()
        optimizer.step()
        return loss.detach()

    report("torch", device, name, lambda: step(*[h.to(dev) for h in host]).item())
    if not gpu:
        return
    static, pinned = [h.to(dev) for h in host], [h.pin_memory() for h in host]
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        loss = step(*static)

    def replay() -> float:
        for s, h in zip(static, pinned):
            s.copy_(h, non_blocking=True)
        graph.replay()
        return loss.item()

    report("torch-cudagraph", device, name, replay)


torch.set_num_threads(len(os.sched_getaffinity(0)))
torch.backends.cudnn.allow_tf32 = False

lstm = nn.LSTM(64, 64)
conv = nn.Sequential(
    nn.Conv2d(1, 32, 3), nn.ReLU(), nn.Conv2d(32, 64, 3), nn.ReLU(), nn.Flatten(), nn.Linear(64 * 24 * 24, 10)
)
nature = nn.Sequential(
    nn.Conv2d(4, 32, 8, 4), nn.ReLU(), nn.Conv2d(32, 64, 4, 2), nn.ReLU(), nn.Conv2d(64, 64, 3), nn.ReLU(),
    nn.Flatten(), nn.Linear(64 * 7 * 7, 512), nn.ReLU(), nn.Linear(512, 6)
)
block = nn.TransformerEncoderLayer(128, 4, 512, dropout=0.0, batch_first=True, norm_first=True)

WORKLOADS = {
    "lstm": (lstm, lambda x: lstm(x)[0][-1], torch.randn(128, 8, 64)),
    "conv": (conv, conv, torch.randn(64, 1, 28, 28)),
    "nature": (nature, nature, torch.randn(32, 4, 84, 84)),
    "transformer": (block, block, torch.randn(16, 128, 128)),
}
for workload in sys.argv[2:] or WORKLOADS:
    time_update(sys.argv[1], workload, *WORKLOADS[workload])
