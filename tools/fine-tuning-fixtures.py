"""Writes PyTorch's side of test-model-torch.R and test-model-onnx-layer.R.

usage: python tools/fine-tuning-fixtures.py     (needs torch, onnxscript and safetensors)

For each model, NAME/x is an input and NAME/y the output. A model that is rebuilt from layers has its
state dict under NAME/state/. One that is exported has NAME/stepped, its output after one step of
SGD at the rate 0.05 on the mean squared error against 0.
"""
import copy
from collections import OrderedDict
from pathlib import Path

import onnx
import torch
from safetensors.torch import save_file
from torch import nn

torch.manual_seed(1)
folder = Path("tests/testthat/fixtures/fine-tuning")
folder.mkdir(exist_ok=True)


class Module(nn.Module):
    def __init__(self, run, **parts):
        super().__init__()
        self.run = run
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, x):
        return self.run(self, x)


def named(**modules):
    return nn.Sequential(OrderedDict(modules))


def randomized(model):
    """Biases and statistics start at 0 or 1, which would hide a mistake."""
    for name, tensor in model.state_dict().items():
        if tensor.is_floating_point():
            tensor.uniform_(0.5 if name.endswith("running_var") else -0.7, 0.7)
    return model.eval()


def encoder_layer():
    return nn.TransformerEncoderLayer(4, 2, 6, batch_first=True, norm_first=True)


images, signals, tokens = torch.randn(5, 2, 4, 6), torch.randn(5, 2, 8), torch.randint(7, (5, 3))
rebuilt = dict(
    images=(images, nn.Sequential(
        nn.Conv2d(2, 3, (3, 1), padding=(1, 0), bias=False), nn.BatchNorm2d(3), nn.ReLU(),
        nn.MaxPool2d(2), nn.Dropout(), nn.ConvTranspose2d(3, 2, (2, 3), 2), nn.SiLU(),
        nn.AvgPool2d(2), nn.Flatten(), nn.Dropout(), nn.Linear(12, 3))),
    signals=(signals, named(
        conv=nn.Conv1d(2, 3, 2, dilation=2), norm=nn.BatchNorm1d(3), pool=nn.MaxPool1d(3),
        flatten=nn.Flatten(), flat_norm=nn.LayerNorm(6), fc=nn.Linear(6, 3), rms=nn.RMSNorm(3, 1e-5))),
    recurrent=(tokens, Module(
        lambda m, x: m.gru(m.lstm(m.words(x))[0])[1].transpose(0, 1).flatten(1),
        words=nn.Embedding(7, 4), lstm=nn.LSTM(4, 2, 2, batch_first=True, bidirectional=True),
        gru=nn.GRU(4, 3, batch_first=True, bidirectional=True))),
    encoder=(tokens, Module(
        lambda m, x: m.block(m.words(x) + m.places.weight).mean(1),
        words=nn.Embedding(7, 4), places=nn.Embedding(3, 4), block=encoder_layer())),
)
tensors = {}
for name, (x, model) in rebuilt.items():
    tensors |= {f"{name}/x": x, f"{name}/y": randomized(model)(x)}
    tensors |= {f"{name}/state/{key}": value for key, value in model.state_dict().items()}

# Batch normalization is kept, and the batch is fixed at 2. Two equal layers are stored once, and the
# batch is open. A recurrence is written out, from a stored state of zeros, for a batch of 1.
exported = dict(
    convolutions=(images, randomized(named(
        conv1=nn.Conv2d(2, 3, 3, padding=1), norm=nn.BatchNorm2d(3), relu=nn.ReLU(),
        conv2=nn.Conv2d(3, 4, 3), flatten=nn.Flatten(), fc=nn.Linear(32, 3))),
        2, dict(dynamo=False, do_constant_folding=False)),
    twins=(tokens, Module(
        lambda m, x: m.layers(m.words(x)).mean(1), words=nn.Embedding(7, 4),
        layers=nn.TransformerEncoder(encoder_layer(), 2, enable_nested_tensor=False)).eval(),
        1, dict(dynamo=False, dynamic_axes={"x": {0: "batch"}})),
    unrolled=(signals, Module(
        lambda m, x: m.gru(x)[0][:, -1], gru=nn.GRU(8, 2, batch_first=True, bidirectional=True)).eval(),
        1, dict(dynamo=True, external_data=False)),
)
for name, (x, model, batch, options) in exported.items():
    path = folder / f"{name}.onnx"
    torch.onnx.export(model, (x[:batch],), path, input_names=["x"], output_names=["y"], **options)
    file = onnx.load(path)
    graph = file.graph
    del graph.value_info[:]
    for part in [graph, *graph.node, *graph.input, *graph.output, *graph.initializer]:
        del part.metadata_props[:]  # stack traces
    for node in graph.node:
        node.ClearField("name")
    onnx.save(file, path)
    stepped = copy.deepcopy(model)
    stepped(x).square().mean().backward()
    torch.optim.SGD(stepped.parameters(), 0.05).step()
    tensors |= {f"{name}/x": x, f"{name}/y": model(x), f"{name}/stepped": stepped(x)}

save_file({name: x.detach().float().contiguous().clone() for name, x in tensors.items()},
          folder / "torch.safetensors")
