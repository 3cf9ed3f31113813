"""Writes a PyTorch model's state dict, with inputs and its outputs, for test-ag-torch.R.

usage: python tools/torch-fixture.py     (needs torch and safetensors)
"""
import torch
from safetensors.torch import save_file
from torch import nn

torch.manual_seed(1)
model = nn.ModuleDict(dict(
    mlp=nn.Sequential(
        nn.Linear(4, 5), nn.Tanh(), nn.BatchNorm1d(5), nn.Dropout(0.5),
        nn.Sequential(nn.Linear(5, 5, bias=False), nn.LayerNorm(5)), nn.RMSNorm(5, eps=1e-5)),
    conv=nn.Conv2d(2, 3, (3, 2), stride=(1, 2), padding=1),
    embedding=nn.Embedding(6, 4),
    lstm=nn.LSTM(4, 3),
    gru=nn.GRU(4, 3),
    cells=nn.ModuleList([nn.LSTMCell(4, 3), nn.GRUCell(4, 3)]),
    attention=nn.MultiheadAttention(4, 2),
    plain=nn.MultiheadAttention(4, 2, bias=False),
)).eval()
model.gain = nn.Parameter(torch.ones(4))

with torch.no_grad():
    # Biases and statistics start at 0 or 1, which would hide a mistake.
    for name, tensor in model.state_dict().items():
        if tensor.is_floating_point():
            tensor.uniform_(0.5 if name.endswith("running_var") else -1, 1)
    state = {name: tensor.clone() for name, tensor in model.state_dict().items()}

    model.double()
    x, memory, steps, images = (torch.randn(*shape).double()
                                for shape in [(3, 4), (5, 4), (2, 3, 4), (3, 2, 4, 5)])
    results = dict(
        x=x, memory=memory, steps=steps, images=images.flatten(1),
        mlp=model.mlp(x * model.gain),
        conv=model.conv(images).flatten(1),
        embedding=model.embedding(torch.tensor([5, 0, 2])),
        lstm=model.lstm(steps)[0][-1],
        gru=model.gru(steps)[0][-1],
        lstm_cell=model.cells[0](x)[0],
        gru_cell=model.cells[1](x),
        attention=model.attention(x, memory, memory)[0],
        plain=model.plain(x, memory, memory)[0],
        bf16=torch.tensor([1.5, -0.0078125, 256], dtype=torch.bfloat16),
    )

save_file(state, "tests/testthat/fixtures/torch-state.safetensors")
save_file({name: tensor.contiguous().clone() for name, tensor in results.items()},
          "tests/testthat/fixtures/torch-results.safetensors")
