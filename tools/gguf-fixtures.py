"""Writes the GGUF and safetensors files that the tests read, with those formats' own libraries.

usage: python tools/gguf-fixtures.py     (needs gguf, safetensors and numpy)
"""
import gguf
import numpy as np
from safetensors.numpy import save_file

FIXTURES = "tests/testthat/fixtures/"
Type, Value = gguf.GGMLQuantizationType, gguf.GGUFValueType
random = np.random.default_rng(1)


def finish(writer):
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def random_blocks(kind):
    """Two rows of random bytes, which use every bit of the layout, and their values."""
    while True:
        blocks = random.integers(0, 256, (2, gguf.GGML_QUANT_SIZES[kind][1]), dtype=np.uint8)
        with np.errstate(all="ignore"):
            values = gguf.dequantize(blocks, kind)
        if np.isfinite(values).all():
            return blocks, values


def write_types():
    """Each type as a tensor of its name, and beside it what the library makes of it."""
    writer = gguf.GGUFWriter(FIXTURES + "types.gguf", "test")
    writer.add_custom_alignment(64)
    scalars = dict(uint8=200, int8=-100, uint16=60000, int16=-30000, uint32=4000000000,
                   int32=-2000000000, float32=0.5, bool=True, string="caf\u00e9",
                   uint64=2**53, int64=-(2**40), float64=0.1)
    for name, value in scalars.items():
        getattr(writer, "add_" + name)(name, value)
    arrays = dict(strings=["a", "", "b\0c"], floats=[1.5, -2.0], ints=[1, -2, 3], bytes=b"abc",
                  nested=[[1, 2], [3]])
    for name, value in arrays.items():
        writer.add_array(name, value)

    for name in "Q4_0 Q4_1 Q5_0 Q5_1 Q8_0 Q2_K Q3_K Q4_K Q5_K Q6_K IQ4_NL IQ4_XS BF16".split():
        blocks, values = random_blocks(Type[name])
        writer.add_tensor(name, blocks, raw_dtype=Type[name])
        writer.add_tensor(name + ".values", values)
    source = random.normal(size=(3, 64)).astype(np.float32)
    writer.add_tensor("source", source)
    for name in "Q4_0 Q4_1 Q5_0 Q5_1 Q8_0".split():
        writer.add_tensor(name + ".rounded", gguf.quantize(source, Type[name]), raw_dtype=Type[name])
    for dtype in "float64 float32 float16 int8 int16 int32 int64".split():
        writer.add_tensor(dtype, np.arange(-12, 12, dtype=dtype).reshape(1, 2, 3, 4))
    writer.add_tensor("IQ2_XXS", np.zeros((1, 66), np.uint8), raw_dtype=Type.IQ2_XXS)
    finish(writer)


def write_example():
    writer = gguf.GGUFWriter("inst/extdata/tiny.gguf", "linear")
    writer.add_name("A layer of 64 inputs and 3 outputs")
    weight = random.normal(size=(3, 64)).astype(np.float32)
    writer.add_tensor("output.weight", gguf.quantize(weight, Type.Q8_0), raw_dtype=Type.Q8_0)
    writer.add_tensor("output.bias", np.array([1, 2, 3], np.float32))
    finish(writer)


def write_safetensors():
    kinds = "float64 float32 float16 int64 int32 int16 int8 uint64 uint32 uint16 uint8".split()
    tensors = {kind: (np.arange(24) - 12 * (kind[0] != "u")).astype(kind).reshape(2, 3, 4)
               for kind in kinds}
    tensors["bool"] = np.array([True, False, True])
    tensors["scalar"] = np.array(2.5, np.float32)
    tensors["empty"] = np.zeros((0, 3), np.float32)
    tensors["least"] = np.array([-(2**31)], np.int32)
    save_file(tensors, FIXTURES + "types.safetensors", {"note": 'caf\u00e9 "\\\n\U0001f600'})


write_types()
write_example()
write_safetensors()
