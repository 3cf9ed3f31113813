"""The Python side of onnx.R.

onnx.py export FOLDER   writes the networks, with random weights (needs torch and onnx)
onnx.py time FILE       writes an input and its output beside FILE, and prints the least CPU
                        seconds of a run on one thread (needs onnxruntime)
"""
import sys
import time

sys.path.pop(0)  # this file would hide the package onnx


def export(folder: str) -> None:
    import torch
    from torch import nn

    def convolution(before: int, after: int, size: int, stride: int) -> nn.Module:
        layer = nn.Conv2d(before, after, size, stride, size // 2, bias=False)
        nn.init.kaiming_normal_(layer.weight)
        norm = nn.BatchNorm2d(after)
        nn.init.uniform_(norm.weight, 0.5, 1)
        nn.init.normal_(norm.bias, std=0.1)
        return nn.Sequential(layer, norm)

    class Block(nn.Module):
        def __init__(self, before: int, after: int):
            super().__init__()
            stride = after // before
            self.body = nn.Sequential(convolution(before, after, 3, stride), nn.ReLU(), convolution(after, after, 3, 1))
            self.skip = convolution(before, after, 1, stride) if stride > 1 else nn.Identity()

        def forward(self, x: torch.Tensor) -> torch.Tensor:
            return torch.relu(self.body(x) + self.skip(x))

    torch.manual_seed(1)
    widths = [64, 64, 64, 128, 128, 256, 256, 512, 512]
    resnet = nn.Sequential(
        convolution(3, 64, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1), *map(Block, widths, widths[1:]),
        nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 1000),
    )
    encoder = nn.Sequential(
        *(nn.TransformerEncoderLayer(256, 4, 1024, activation="gelu", batch_first=True) for _ in range(4))
    )
    for name, net, shape in ("resnet18", resnet, (1, 3, 224, 224)), ("encoder", encoder, (1, 128, 256)):
        torch.onnx.export(
            net.eval(), torch.randn(shape), f"{folder}/{name}.onnx", input_names=["x"], opset_version=17, dynamo=False
        )


def time_runs(path: str) -> None:
    import numpy as np
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    x = np.random.default_rng(1).standard_normal(session.get_inputs()[0].shape, np.float32)
    x.tofile(path + ".x")
    session.run(None, {"x": x})[0].tofile(path + ".y")

    def seconds() -> float:
        start = time.process_time()
        for _ in range(10):
            session.run(None, {"x": x})
        return (time.process_time() - start) / 10

    print(min(seconds() for _ in range(5)))


{"export": export, "time": time_runs}[sys.argv[1]](sys.argv[2])
