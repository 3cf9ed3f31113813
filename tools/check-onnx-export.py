"""The judge for check-onnx-export.R, which writes the folder that this takes."""
import pathlib
import sys

import numpy as np
import onnx
import onnxruntime

TOLERANCE = 2e-5  # relative above 1


def arrays(path):
    for line in path.read_text().splitlines():
        sizes, values = line.split(";")
        yield np.array(values.split(), np.float32).reshape([int(size) for size in sizes.split()])


def largest_error(home):
    onnx.checker.check_model(home / "model.onnx", full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(home / "model.onnx", options)
    names = [each.name for each in session.get_inputs()]
    errors = []
    for path in home.glob("*.inputs"):
        results = session.run(None, dict(zip(names, arrays(path), strict=True)))
        for result, expected in zip(results, arrays(path.with_suffix(".outputs")), strict=True):
            if result.shape != expected.shape:
                raise ValueError(f"a result is {result.shape}, not {expected.shape}")
            errors.append(np.max(np.abs(result - expected) / np.maximum(1, np.abs(expected))))
    return np.max(errors)


homes = sorted(pathlib.Path(sys.argv[1]).iterdir())
right = 0
for home in homes:
    try:
        error = largest_error(home)
        right += bool(error <= TOLERANCE)
        print(f"{home.name:32} {error:.1e}", "" if error <= TOLERANCE else "WRONG")
    except Exception as problem:
        print(f"{home.name:32} FAILED: {problem}")
print(f"{right} of {len(homes)} right in onnxruntime {onnxruntime.__version__}")
sys.exit(not homes or right < len(homes))
