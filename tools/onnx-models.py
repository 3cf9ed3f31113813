"""Exports models with the tools that users have, and keeps onnxruntime's outputs for each.

usage, from the repository's root:

    python tools/onnx-models.py FOLDER/exported [NAME-REGEX]
    ONNX_TEST_DATA=FOLDER tools/onnx-cases cpu exported

Without arguments it writes the few that are fixtures of the R suite. It needs torch, torchvision,
onnxscript, stable-baselines3, pandas, skl2onnx and onnxruntime. A case is laid out as ONNX's tests are.
"""
import re
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
import onnx
import onnxruntime
import pandas
import skl2onnx
import stable_baselines3 as sb3
import torch
import torch.nn.functional as F
import torchvision
from onnxruntime import quantization
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from sklearn import compose, datasets, decomposition, impute, linear_model, neural_network, preprocessing
from sklearn.pipeline import make_pipeline
from torch import Tensor, nn

# A case writes its model to a path, and gives the inputs to try it on.
Arrays = list[np.ndarray]
Case = Callable[[Path], Arrays]

FIXTURES = (
    "traced_(branching|decoding|detection|selection)|dynamo_(cond|decoder_block)|sb3_traced_ppo_discrete|"
    "(dynamic|qlinear_signed)_residual|dynamic_channels_lstm|four_bits.*_linear|"
    "sklearn_(names|binarized|logistic|ridge|columns)|unity_(hybrid|recurrent)"
)

# ---- PyTorch ----


class Function(nn.Module):
    """`f(parts, *inputs)` as a module."""

    def __init__(self, f: Callable[..., Any], *parts: nn.Module) -> None:
        super().__init__()
        self.f, self.parts = f, nn.ModuleList(parts)

    def forward(self, *inputs: Tensor) -> Any:
        return self.f(self.parts, *inputs)


class Branching(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layer = nn.Linear(4, 4)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        y = self.layer(x) if x.sum() > 0 else x.tanh()
        for i in range(x.shape[1]):
            y = self.layer(y).tanh() + x[:, i].unsqueeze(1)
        turns = torch.zeros(1)
        while y.abs().max() < 50:
            y, turns = y * 1.5, turns + 1
        steps = []
        for i in range(x.shape[0]):
            steps.append(x[i] * y[i])
        return y, turns, torch.stack(steps)


class Decoding(nn.Module):
    """Its tokens grow in each turn."""

    def __init__(self) -> None:
        super().__init__()
        self.embedding, self.head = nn.Embedding(9, 4), nn.Linear(4, 9)

    def forward(self, tokens: Tensor) -> Tensor:
        while tokens.sum() < 40 and tokens.shape[1] < 9:
            scores = self.head(self.embedding(tokens).mean(1))
            tokens = torch.cat([tokens, scores.argmax(1, keepdim=True)], 1)
        return tokens


def decoder_block(parts: nn.ModuleList, x: Tensor) -> Tensor:
    norm, to_q, to_kv = parts
    q = to_q(norm(x)).unflatten(2, (4, 4)).transpose(1, 2)
    k, v = to_kv(norm(x)).unflatten(2, (4, 4)).transpose(1, 2).chunk(2, 1)
    angles = torch.arange(5.0)[:, None] * torch.tensor([1, 0.01])
    at = torch.arange(5).expand(x.shape[0], 5)
    q, k = (torch.onnx.ops.rotary_embedding(y, angles.cos(), angles.sin(), at) for y in (q, k))
    return F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)


def selection(_: nn.ModuleList, x: Tensor) -> tuple[Tensor, ...]:
    none = x[x[:, 0] > 99]
    return x[x > 0], x.nonzero(), x[x[:, 0] > 0].softmax(1).sum(0), (none @ x.T).relu(), none.sum(0)


def detection(_: nn.ModuleList, image: Tensor, corners: Tensor, scores: Tensor) -> tuple[Tensor, Tensor]:
    boxes = torch.cat([corners * 6, corners * 6 + 5], 1)
    kept = torchvision.ops.nms(boxes, scores, 0.4)
    rois = torch.cat([torch.zeros_like(boxes[kept, :1]), boxes[kept]], 1)
    return kept, torchvision.ops.roi_align(image, rois, (2, 3), 0.8, aligned=True)


def mask_rcnn(threshold: float) -> nn.Module:
    models = torchvision.models.detection
    backbone = nn.Sequential(nn.Conv2d(3, 8, 5, 4, 2), nn.ReLU(), nn.Conv2d(8, 8, 3, 2, 1))
    backbone.out_channels = 8
    net = models.MaskRCNN(
        backbone, 3, min_size=64, max_size=64, rpn_post_nms_top_n_test=20, box_detections_per_img=5,
        rpn_anchor_generator=models.rpn.AnchorGenerator(((16, 32),), ((0.5, 1.0),)),
        box_score_thresh=threshold, mask_head=nn.Conv2d(8, 256, 1),
    )
    return Function(lambda parts, x: tuple(parts[0]([x])[0].values()), net)


def residual_network() -> nn.Module:
    def forward(parts: nn.ModuleList, x: Tensor) -> Tensor:
        y = F.max_pool2d(parts[0](x).relu(), 2)
        y = torch.cat([y + parts[1](y), F.leaky_relu(y * parts[2](y).sigmoid() - 0.1)], 1)
        return parts[3](F.adaptive_avg_pool2d(F.avg_pool2d(y, 2), 1).flatten(1)).softmax(1)

    return Function(
        forward, nn.Conv2d(2, 4, 3, padding=1), nn.Conv2d(4, 4, 3, padding=1, groups=4),
        nn.Conv2d(4, 4, 1), nn.Linear(8, 3),
    )


def encoder() -> nn.Module:
    layer = nn.TransformerEncoderLayer(16, 2, 24, activation="gelu", batch_first=True)
    return nn.Sequential(nn.Embedding(9, 16), layer, nn.Linear(16, 3))


def recurrent() -> nn.Module:
    return Function(lambda parts, x: parts[0](x)[0], nn.LSTM(4, 5, batch_first=True, bidirectional=True))


def by_torch(make: Callable[[], nn.Module], draw: Callable[[], list[Tensor]], dynamo: bool,
             opset: int, has_batch: bool, path: Path) -> Arrays:
    net, inputs = make().eval(), draw()
    batch = {"dynamic_shapes": (({0: "batch"},),) if isinstance(net, Function) else ({0: "batch"},)}
    if not dynamo:
        batch = {"input_names": ["x"], "dynamic_axes": {"x": {0: "batch"}}}
    torch.onnx.export(
        net, tuple(inputs), path, dynamo=dynamo, opset_version=opset, verbose=False, external_data=False,
        **(batch if has_batch else {}),
    )
    return [x.numpy() for x in inputs]


def torch_cases() -> Iterator[tuple[str, Case]]:
    def normal(*shape: int) -> Callable[[], list[Tensor]]:
        return lambda: [torch.randn(shape)]

    def tokens() -> list[Tensor]:
        return [torch.randint(9, (3, 5))]

    def boxes() -> list[Tensor]:
        return [torch.randn(1, 2, 8, 8), torch.rand(12, 2), torch.rand(12)]

    def cond(parts: nn.ModuleList, x: Tensor) -> Tensor:
        return torch.cond(x.sum() > 0, lambda x: parts[0](x), lambda x: x.cos(), (x,))

    def block() -> nn.Module:
        return Function(decoder_block, nn.RMSNorm(8), nn.Linear(8, 16), nn.Linear(8, 16))

    vision = torchvision.models
    # The network, its inputs, the exporters that can write it, and whether its batch is dynamic.
    table = {
        "residual": (residual_network, normal(3, 2, 8, 8), "traced dynamo", True),
        "encoder": (encoder, tokens, "traced dynamo", True),
        "linear": (lambda: nn.Linear(40, 3), normal(2, 3, 40), "traced", True),
        "lstm": (recurrent, normal(3, 6, 4), "traced dynamo", False),
        "mobilenet": (vision.mobilenet_v3_small, normal(2, 3, 64, 64), "traced dynamo", True),
        "vit": (partial(vision.VisionTransformer, 16, 4, 2, 2, 16, 24), normal(2, 3, 16, 16), "traced dynamo", True),
        "selection": (partial(Function, selection), normal(5, 4), "traced dynamo", True),
        "detection": (partial(Function, detection), boxes, "traced", False),
        "mask_rcnn": (partial(mask_rcnn, 0.05), lambda: [torch.rand(3, 64, 64)], "traced", False),
        "mask_rcnn_empty": (partial(mask_rcnn, 0.99), lambda: [torch.rand(3, 64, 64)], "traced", False),
        "branching": (lambda: torch.jit.script(Branching()), normal(3, 4), "traced", True),
        "decoding": (lambda: torch.jit.script(Decoding()), lambda: [torch.tensor([[1, 2]])], "traced", False),
        "cond": (lambda: Function(cond, nn.Linear(4, 4)), normal(3, 4), "dynamo", False),
        "decoder_block": (block, normal(2, 5, 8), "dynamo", True),
    }
    for name, (make, draw, exporters, has_batch) in table.items():
        for exporter in exporters.split():
            dynamo = exporter == "dynamo"
            yield f"{exporter}_{name}", partial(by_torch, make, draw, dynamo, 23 if dynamo else 17, has_batch)


# ---- onnxruntime's quantizers ----


class Samples(quantization.CalibrationDataReader):
    def __init__(self, name: str, x: np.ndarray) -> None:
        self.batches = iter([{name: x}])

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self.batches, None)


def quantized(case: Case, path: Path, **settings: Any) -> Arrays:
    inputs = case(path)
    if "quant_format" in settings and "block_size" not in settings:
        samples = Samples(onnx.load(path).graph.input[0].name, inputs[0])
        quantization.quantize_static(path, path, samples, **settings)
    elif "block_size" in settings:
        quantizer = MatMulNBitsQuantizer(onnx.load(path), **settings)
        quantizer.process()
        onnx.save(quantizer.model.model, path)
    else:
        quantization.quantize_dynamic(path, path, **settings)
    return inputs


def quantized_cases() -> Iterator[tuple[str, Case]]:
    forms, types = quantization.QuantFormat, quantization.QuantType
    # Without VNNI, onnxruntime's products of unsigned by signed bytes saturate unless the range is reduced.
    table = {
        "dynamic": {"weight_type": types.QUInt8},
        "dynamic_channels": {"per_channel": True, "reduce_range": True},
        "qdq": {"quant_format": forms.QDQ, "per_channel": True},
        "qlinear": {"quant_format": forms.QOperator, "activation_type": types.QUInt8, "weight_type": types.QUInt8},
        "qlinear_signed": {"quant_format": forms.QOperator, "per_channel": True, "reduce_range": True},
    }
    sources = dict(torch_cases())
    for name, settings in table.items():
        for source in ("residual", "encoder", "lstm")[: 3 if name == "dynamic_channels" else 2]:
            yield f"{name}_{source}", partial(quantized, sources[f"traced_{source}"], **settings)
    for name, form, is_symmetric in ("four_bits", forms.QOperator, False), ("four_bits_qdq", forms.QDQ, True):
        settings = {"block_size": 16, "quant_format": form, "is_symmetric": is_symmetric}
        for source in "encoder", "linear":
            yield f"{name}_{source}", partial(quantized, sources[f"traced_{source}"], **settings)


# ---- Stable-Baselines3 ----


def by_sb3(algorithm: type, actions: gymnasium.Space, dynamo: bool, path: Path) -> Arrays:
    env = gymnasium.make("CartPole-v1")
    env.action_space = actions
    policy = algorithm("MlpPolicy", env, policy_kwargs={"net_arch": [6]}, seed=1).policy
    net = Function(lambda parts, x: parts[0](x, deterministic=True), policy)
    return by_torch(lambda: net, lambda: [torch.randn(5, 4)], dynamo, 18, True, path)


def sb3_cases() -> Iterator[tuple[str, Case]]:
    spaces = gymnasium.spaces
    box = spaces.Box(-1, 1, (2,))
    table = {
        "ppo_discrete": (sb3.PPO, spaces.Discrete(3)), "ppo_box": (sb3.PPO, box),
        "ppo_multidiscrete": (sb3.PPO, spaces.MultiDiscrete([2, 3])),
        "a2c_binary": (sb3.A2C, spaces.MultiBinary(3)), "dqn": (sb3.DQN, spaces.Discrete(3)),
        "sac": (sb3.SAC, box), "td3": (sb3.TD3, box),
    }
    for name, (algorithm, actions) in table.items():
        for exporter in "traced", "dynamo":
            yield f"sb3_{exporter}_{name}", partial(by_sb3, algorithm, actions, exporter == "dynamo")


# ---- Policies with the inputs, outputs and opset of Unity ML-Agents ----


class UnityPolicy(nn.Module):
    """Its draws have almost no spread, so that two runtimes can agree on them."""

    def __init__(self, continuous: int, branches: list[int], sense: str) -> None:
        super().__init__()
        self.continuous, self.branches, self.sense = continuous, branches, sense
        self.eyes = nn.Sequential(nn.Conv2d(3, 2, 4, 2), nn.LeakyReLU(), nn.Flatten(), nn.Linear(18, 6))
        self.body, self.head = nn.Linear(6, 4), nn.Linear(4, continuous + sum(branches))
        self.memory, self.query = nn.LSTM(4, 4, batch_first=True), nn.Linear(6, 6)
        self.version = nn.Parameter(torch.tensor([3.0]), requires_grad=False)

    def sensed(self, x: Tensor) -> Tensor:
        if self.sense == "camera":
            return self.eyes(x.permute(0, 3, 1, 2))
        if self.sense == "entities":
            is_absent = ((x**2).sum(2) < 3).float().unsqueeze(1)
            weights = (self.query(x) @ x.transpose(1, 2) * (1 - is_absent) - 1e6 * is_absent).softmax(2)
            return (weights @ x).mean(1)
        return ((x - 0.2) / 0.5).clamp(-5, 5)

    def forward(self, x: Tensor, masks: Tensor, memories: Tensor) -> tuple[Tensor, ...]:
        y = self.body(self.sensed(x))
        y, outputs = y * y.sigmoid(), [self.version]
        if self.sense == "memory":
            y, state = self.memory(y.reshape(-1, 1, 4), memories.transpose(0, 1).split(4, 2))
            y = y.reshape(-1, 4)
            outputs.append(torch.cat(state, 2).transpose(0, 1))
        scores = self.head(y)
        if self.continuous:
            mean = scores[:, : self.continuous]
            outputs.append((mean + torch.randn_like(mean) * 1e-8).clamp(-3, 3) / 3)
        if self.branches:
            logits = 1e3 * scores[:, self.continuous :] * masks - 1e8 * (1 - masks)
            chances = [part.softmax(1) for part in logits.split(self.branches, 1)]
            outputs.append(torch.cat([torch.multinomial(p, 1) for p in chances], 1))
            outputs.append(torch.cat([p.argmax(1, keepdim=True) for p in chances], 1))
        return tuple(outputs)


def as_unity(continuous: int, branches: list[int], sense: str, path: Path) -> Arrays:
    shape = {"camera": (8, 8, 3), "entities": (5, 6)}.get(sense, (6,))
    inputs = {
        "obs_0": torch.randn(4, *shape), "action_masks": 1 - torch.eye(4, sum(branches)),
        "recurrent_in": torch.randn(4, 1, 8),
    }
    torch.onnx.export(
        UnityPolicy(continuous, branches, sense), tuple(inputs.values()), path, dynamo=False, opset_version=9,
        input_names=list(inputs), dynamic_axes={name: {0: "batch"} for name in inputs},
    )
    return [inputs[edge.name].numpy() for edge in onnx.load(path).graph.input]


def unity_cases() -> Iterator[tuple[str, Case]]:
    table = {
        "continuous": (2, [], "vector"), "discrete": (0, [3], "vector"), "hybrid": (2, [2, 3], "vector"),
        "camera": (2, [3], "camera"), "entities": (0, [2, 3], "entities"), "recurrent": (0, [2, 3], "memory"),
    }
    for name, settings in table.items():
        yield f"unity_{name}", partial(as_unity, *settings)


# ---- scikit-learn ----


def by_sklearn(steps: list[Any], labels: list[Any], path: Path) -> Arrays:
    x, classes = datasets.load_iris(return_X_y=True)
    x = x.astype(np.float32)
    if isinstance(steps[0], impute.SimpleImputer):
        x[::30, 1] = np.nan
    pipeline = make_pipeline(*steps).fit(x, np.array(labels)[classes])
    onnx.save(skl2onnx.to_onnx(pipeline, x[:1]), path)
    return [x[::15]]


def by_sklearn_columns(classifier: Any, path: Path) -> Arrays:
    """A data frame's columns become an input each, and two of them are text."""
    draw = partial(np.random.choice, size=60)
    x = pandas.DataFrame({
        "age": np.random.rand(60).astype(np.float32), "sex": draw(["f", "m"]),
        "town": draw(["Bern", "Gen\u00e8ve", "Sion"]), "children": draw([0, 1, 4]),
    })
    p = preprocessing
    columns = compose.make_column_transformer(
        (p.StandardScaler(), ["age"]), (p.OrdinalEncoder(), ["sex"]),
        (p.OneHotEncoder(handle_unknown="ignore"), ["town"]), (p.OneHotEncoder(drop="first"), ["children"]),
    )
    classes = np.where((x.town == "Bern") ^ (x.sex == "f"), "yes", "no")
    onnx.save(skl2onnx.to_onnx(make_pipeline(columns, classifier).fit(x, classes), x[:1]), path)
    x.loc[0, "town"] = "Chur"
    return [x[[name]][:8].to_numpy() for name in x]


def sklearn_cases() -> Iterator[tuple[str, Case]]:
    classifier = partial(neural_network.MLPClassifier, hidden_layer_sizes=(5,), learning_rate_init=0.05)
    regressor = partial(neural_network.MLPRegressor, hidden_layer_sizes=(5,), learning_rate_init=0.05)
    p = preprocessing
    table = {
        "classifier": ([p.StandardScaler(), classifier()], [3, 5, 9]),
        "names": ([impute.SimpleImputer(), p.Normalizer(), classifier()], ["setosa", "versicolor", "virginica"]),
        "binary": ([p.MinMaxScaler(), p.Normalizer("max"), classifier()], [0, 1, 1]),
        "binarized": ([p.RobustScaler(), p.Binarizer(), classifier()], [0, 1, 2]),
        "regressor": ([p.Normalizer("l1"), decomposition.PCA(2), regressor()], [0.5, 1.5, 4.0]),
        "logistic": ([p.StandardScaler(), linear_model.LogisticRegression()], ["a", "b", "c"]),
        "logistic_binary": ([linear_model.LogisticRegression()], [0, 0, 1]),
        "ridge": ([p.MaxAbsScaler(), linear_model.Ridge()], [[0.5, 1], [1.5, 0], [4.0, 2]]),
    }
    for name, (steps, labels) in table.items():
        yield f"sklearn_{name}", partial(by_sklearn, steps, labels)
    yield "sklearn_columns", partial(by_sklearn_columns, classifier())


def drop_notes(graph: onnx.GraphProto) -> None:
    """The exporters note where each node came from, with the paths of the machine."""
    for part in graph, *graph.node, *graph.input, *graph.output, *graph.value_info, *graph.initializer:
        part.ClearField("doc_string")
        part.ClearField("metadata_props")
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                drop_notes(attribute.g)


def write_case(case: Case, folder: Path) -> None:
    torch.manual_seed(1)
    np.random.seed(1)
    data = folder / "test_data_set_0"
    data.mkdir(parents=True, exist_ok=True)
    inputs = case(folder / "model.onnx")
    model = onnx.load(folder / "model.onnx")
    drop_notes(model.graph)
    onnx.save(model, folder / "model.onnx")
    # The optimizer would replace quantized operators by others that round differently.
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1  # a quantized LSTM rounds each thread's share by itself
    session = onnxruntime.InferenceSession(folder / "model.onnx", options)
    outputs = session.run(None, {edge.name: x for edge, x in zip(session.get_inputs(), inputs)})
    for kind, arrays in ("input", inputs), ("output", outputs):
        for i, x in enumerate(arrays):
            if isinstance(x, list):  # ZipMap's dictionaries, one for each row
                x = np.array([list(row.values()) for row in x], np.float32)
            tensor = onnx.numpy_helper.from_array(x)
            # R CMD check takes a file that begins with a size of 1 for an executable.
            start = onnx.TensorProto(doc_string=kind).SerializeToString()
            (data / f"{kind}_{i}.pb").write_bytes(start + tensor.SerializeToString())


if __name__ == "__main__":
    place, pattern = (*sys.argv[1:], ".*")[:2] if sys.argv[1:] else ("tests/testthat/fixtures/onnx", FIXTURES)
    for cases in sklearn_cases, torch_cases, quantized_cases, sb3_cases, unity_cases:
        for name, case in cases():
            if re.fullmatch(pattern, name):
                write_case(case, Path(place, name))
