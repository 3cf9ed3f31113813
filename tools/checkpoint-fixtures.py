"""Writes the PyTorch checkpoints and the unusual safetensors files of the tests and the examples,
and the corpus of the pickle parser.

usage: python tools/checkpoint-fixtures.py     (needs torch and safetensors)
"""
import argparse
import collections
import pathlib
import pickle
import zipfile

import torch
from safetensors.torch import save_file, save_model
from torch import nn

FIXTURES = pathlib.Path("tests/testthat/fixtures/checkpoints")
CORPUS = pathlib.Path("tests/fuzz/corpus/pickle")


class Unwelcome:
    """Unpickling this in Python would make a file."""

    def __reduce__(self) -> tuple[object, tuple[str, str]]:
        return open, ("made-by-a-pickle", "w")


def every_byte_as(dtype: torch.dtype) -> torch.Tensor:
    return torch.arange(256, dtype=torch.uint8).view(dtype)


def write_types() -> None:
    counting = torch.arange(24).reshape(2, 3, 4)
    names = "float64 float32 float16 bfloat16 int64 int32 int16 int8 uint8 uint16 bool".split()
    tensors = {name: counting.to(getattr(torch, name)) for name in names}
    base = counting.float()
    marked = torch.ones(2)
    marked.note = "an attribute"
    tensors.update(
        large=torch.tensor([2**40, -1]), scalar=torch.tensor(2.5), empty=torch.zeros(0, 3),
        permuted=base.permute(2, 0, 1), sliced=base[1, :, 1::2], repeated=base[0, 0].expand(2, 4),
        filled=torch.tensor(7.0).expand(2, 2), parameter=nn.Parameter(torch.eye(2)), marked=marked,
        float8=torch.tensor([0.5, -448]).to(torch.float8_e4m3fn),
        complex=torch.tensor([1j]), sparse=torch.eye(2).to_sparse(),
        negated=torch.ones(2)._neg_view())
    torch.save(tensors, FIXTURES / "types.pt")

    float8 = {name: every_byte_as(getattr(torch, f"float8_{name}"))
              for name in ["e4m3fn", "e5m2", "e4m3fnuz", "e5m2fnuz", "e8m0fnu"]}
    widened = {f"{name}.widened": tensor.float() for name, tensor in float8.items()}
    save_file({**float8, **widened, "complex": torch.tensor([1j])}, FIXTURES / "float8.safetensors")


def write_models() -> None:
    layer = nn.Linear(3, 2)
    torch.save(layer.state_dict(), "inst/extdata/linear.pt")
    torch.save(layer, FIXTURES / "module.pt")
    torch.save(layer.state_dict(), FIXTURES / "legacy.pt", _use_new_zipfile_serialization=False)
    torch.save({"networks": {"actor": layer.state_dict()}}, FIXTURES / "nested.pt")

    shared = nn.Linear(3, 3)
    tied = nn.Sequential(shared, nn.Tanh(), shared)
    save_model(tied, FIXTURES / "tied.safetensors")
    optimizer = torch.optim.Adam(tied.parameters(), lr=0)
    output = tied(torch.tensor([1.0, 2, 3]))
    output.sum().backward()
    optimizer.step()
    training = dict(
        epoch=2**70, rate=0.1, settings=argparse.Namespace(sizes=[3], seen={1}, blob=b"\xff"),
        unwelcome=Unwelcome(), model_state_dict=tied.state_dict(),
        optimizer=optimizer.state_dict(), output=output.detach())
    for protocol in [2, 5]:
        path = FIXTURES / f"training-{protocol}.pt"
        torch.save(training, path, pickle_protocol=protocol)
        (CORPUS / path.stem).write_bytes(zipfile.ZipFile(path).read(f"{path.stem}/data.pkl"))


def write_corpus() -> None:
    circle: list[object] = [collections.OrderedDict(a=-1), frozenset([300]), bytearray(2), True]
    circle.append(circle)
    for protocol in [1, 5]:
        (CORPUS / f"circle-{protocol}").write_bytes(pickle.dumps(circle, protocol))
    (CORPUS / "long-text").write_bytes(b"\x8d" + b"\xff" * 8)
    (CORPUS / "far-memo").write_bytes(b"Nr\xff\xff\xff\x7f.")
    (CORPUS / "below-mark").write_bytes(b"N(\x85t.")


torch.manual_seed(1)
for folder in [FIXTURES, CORPUS]:
    folder.mkdir(exist_ok=True)
write_types()
write_models()
write_corpus()
