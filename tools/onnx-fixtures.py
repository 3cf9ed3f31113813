"""Writes tests/testthat/fixtures/onnx: small networks, with PyTorch's outputs for a batch of 3.

Run it from the repository's root, with torch and onnx.
"""
from pathlib import Path

import onnx
import torch
import torch.nn.functional as F
from torch import nn


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(7, 3)
        self.lstm = nn.LSTM(3, 2, batch_first=True, bidirectional=True)
        self.gru = nn.GRU(4, 2, batch_first=True)
        self.rnn = nn.RNN(2, 2, batch_first=True, nonlinearity="relu")

    def forward(self, tokens):
        lengths = (tokens > 0).sum(1)
        packed = nn.utils.rnn.pack_padded_sequence(self.embedding(tokens), lengths, batch_first=True)
        steps, (_, cell) = self.lstm(packed)
        steps = nn.utils.rnn.pad_packed_sequence(steps, batch_first=True)[0]
        return self.rnn(self.gru(steps)[0])[0], cell


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.TransformerEncoderLayer(4, 2, 6, activation="gelu", batch_first=True)

    def forward(self, x):
        y = self.layer(x, nn.Transformer.generate_square_subsequent_mask(x.shape[1]))
        return y, torch.einsum("bqc,bkc->bqk", y, x).argmax(-1)


class Images(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(
            nn.Conv2d(2, 4, 3, padding=1, padding_mode="reflect"), nn.BatchNorm2d(4), nn.Hardswish(),
            nn.Conv2d(4, 4, 3, 2, 1, groups=4, bias=False), nn.BatchNorm2d(4), nn.GroupNorm(2, 4),
            nn.ConvTranspose2d(4, 4, 3, 2, 1, 1, groups=2), nn.AvgPool2d(3, 2, 1, ceil_mode=True),
        )
        for norm in self.layers[1], self.layers[4]:
            for statistic in norm.weight, norm.bias, norm.running_mean, norm.running_var:
                nn.init.uniform_(statistic, 0.5, 2)

    def forward(self, x):
        return (F.interpolate(self.layers(x), scale_factor=1.5, mode="bilinear"),)


torch.manual_seed(1)
cases = {
    "recurrent": (Recurrent(), torch.tensor([[1, 6, 3, 2], [4, 5, 2, 0], [3, 0, 0, 0]])),
    "attention": (Attention(), torch.randn(3, 5, 4)),
    "images": (Images(), torch.randn(3, 2, 6, 4)),
}
for name, (net, x) in cases.items():
    data = Path("tests/testthat/fixtures/onnx", name, "test_data_set_0")
    data.mkdir(parents=True, exist_ok=True)
    # Without folding, the batch normalizations stay in the file.
    torch.onnx.export(
        net.eval(), x, data.parent / "model.onnx", input_names=["x"], dynamic_axes={"x": {0: "batch"}},
        opset_version=17, do_constant_folding=name != "images", dynamo=False,
    )
    for kind, tensors in ("input", [x]), ("output", net(x)):
        for i, tensor in enumerate(tensors):
            onnx.save_tensor(onnx.numpy_helper.from_array(tensor.detach().numpy()), data / f"{kind}_{i}.pb")
