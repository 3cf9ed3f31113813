"""Writes what PyTorch gives for each case of tests/testthat/test-torch-cases.R.

usage: python tools/torch-cases.py     (needs torch)

A case is a function whose arguments name its inputs. PyTorch's last axis is R's first, so the
elements lie in the same order on both sides. The file, safetensors compressed by xz, holds
  variable/NAME, constant/NAME  an input, [runs, ...]; only a variable gets a gradient
  case/NAME                     [runs, f64 or f32, numbers]: the result, then the gradients of
                                the variables by name, then those of the weights
"""
import inspect
import itertools
import json
import lzma
import warnings
from collections.abc import Callable
from math import inf, nan, pi

import torch
import torch.nn.functional as F
from torch import nn, optim
from torch.distributions import Categorical, Normal
from torch.optim import lr_scheduler as schedulers

torch.manual_seed(1)
torch.set_num_threads(1)
torch.backends.cuda.enable_flash_sdp(False)  # also the CPU's, which turns a NaN query into zeros
warnings.filterwarnings("ignore", "Detected call of `lr_scheduler.step")

# ---- Inputs. Each is a list of runs; a shorter list is recycled ----


def exact(values):
    """Numbers that f32 holds, so that every device starts from the same ones."""
    return torch.tensor(values, dtype=torch.float32).double()


def noise(*shape):
    return (torch.randn(*shape) * 64).round().double() / 64


def planted(x, *values):
    """x, and for each value a run in which it replaces the second element."""
    return [x] + [x.flatten().index_fill(0, torch.tensor(1), v).view_as(x) for v in values]


sizes = exact([0, 1e-30, 1e-6, 0.01, 0.3, 0.5, 0.9999, 1, 1.0001, 1.5, 2, 2.5, pi, 3, 5.25, 10, 21,
               50, 89, 105, 709, 750, 12345.678, 8388607.5, 1e10, 1e20, 3e38, inf])
sizes = torch.cat([sizes, torch.tensor([1e-300, 1e308], dtype=torch.float64)])
operands = exact([nan, inf, -inf, 0, -0.0, 1, -1, 2, -3, 0.5, -2.5, 7, 2.0**-100, 2.0**100])
pairs = torch.cartesian_prod(operands, operands)

VARIABLES = dict(
    x=[torch.cat([exact([nan]), sizes, -sizes])],
    a=[pairs[:, 0]],
    b=[pairs[:, 1]],
    columns=[exact([
        [0.5, -1.25, 2, 0.75], [1, 3, 3, -2], [2, 2, 2, 2], [0, -0.0, 0, -0.0], [1, nan, 2, 0],
        [nan] * 4, [1, inf, 2, 0], [inf, 1, inf, -inf], [1, -inf, 2, 0], [-inf] * 4,
        [1e4, -1e4, 0, 9999], [1e30, -3e30, 4e30, 0], [1e-30, -3e-30, 2e-30, 0],
    ])],
    rows=planted(noise(3, 4), nan, inf, -inf, -inf, 1e4),
    others=[noise(3, 4)],
    bias=[noise(4)],
    gains=[noise(3, 1)],
    wide=[noise(2, 4)],
    state=[noise(3, 2)],
    shares=planted(noise(3, 4).softmax(1).float().double(), nan, 0, 0, 1, 1e-30),
    chances=planted(noise(3, 4).sigmoid().float().double(), 0, 0, 1, 1, 1e-30),
    tokens=planted(noise(2, 3, 4), nan),
    memory=[noise(2, 2, 4)],
    lines=planted(noise(2, 2, 5), nan, inf, -inf),
    line_kernel=[noise(2, 2, 3)],
    images=planted(noise(2, 2, 4, 5), nan, inf, -inf) + [noise(2, 2, 4, 5).sign()],
    kernel=[noise(2, 2, 2, 3)],
    plane_kernel=[noise(2, 1, 2, 3)],
    volume=planted(noise(2, 3, 2, 3), nan),
    cube_kernel=[noise(4, 2, 2, 2)],
)

CONSTANTS = dict(
    labels=[exact([[1, 0, 0, 0], [0, 0.25, 0.75, 0], [0, 0, 0, 1]]),
            exact([[0, 1, 0, 0], [0.5, 0, 0, 0.5], [0, 0, 1, 0]])],
    classes=[torch.tensor([0, 3, 1])],
    picks=[torch.tensor([2, 0, 2])],
    places=[torch.tensor([[1, 0, 3, 2], [0, 2, 1, 3]])],
    repeats=[torch.tensor([[1, 1, 3, 1], [0, 0, 2, 3]])],
    mask=[exact([[0, -inf], [-1, 0.5], [0, 0]])],
    # A row for each step, in which each weight meets another kind of gradient.
    slopes=[torch.cat([noise(4, 3), exact([[0, 1, 1e-30, 1e-8, 1e15, 1e30, 1, 1, 1]] * 4)], 1)
            .index_put((torch.tensor(1), torch.arange(9, 12)), exact([nan, inf, -inf]))],
    steep=planted(noise(4) * 2, nan, inf, 1e15, 1e30) + [noise(4) / 64, torch.zeros(4).double()],
    phrases=[torch.tensor([[1, 3, 2, 2, 1], [2, 1, 3, 0, 0]])],
    scores=[exact([3, 2, 2, 2.5, 2, 1, 1, 1, 1, 1, 1, 1])],
)

# These are drawn last, so that those above stay as they are.
VARIABLES |= dict(pictures=[noise(2, 2, 4, 5)], series=[noise(2, 3, 4)], signals=[noise(2, 2, 7)])

# ---- What the cases are made of ----

weights = []
repeated = []  # weights that weight() gives once more, before it makes any


def weight(*shape):
    """The next parameter of a layer. The test fills its layers with the same numbers."""
    if repeated:
        return repeated.pop(0).view(shape)
    count = torch.arange(torch.Size(shape).numel(), dtype=torch.float64)
    values = torch.sin(len(weights) + 1 + count**2) / 2
    weights.append(values.to(torch.get_default_dtype()).requires_grad_())
    return weights[-1].view(shape)


def matrix(rows, columns):
    return weight(columns, rows).T


def filters(count, *shape):
    return matrix(count, torch.Size(shape).numel()).reshape(count, *shape)


def dense(x, units):
    return F.linear(x, matrix(units, x.shape[-1]), weight(units))


def affine(norm, x):
    return norm(x, [x.shape[-1]], eps=1e-5) * weight(x.shape[-1]) + weight(x.shape[-1])


def batch_norm(x, training=True):
    size = x.shape[1]
    running = torch.zeros(size), torch.ones(size)
    return F.batch_norm(x, *running, weight(size), weight(size), training)


def running_statistics(x):
    layer = nn.BatchNorm1d(4)
    layer(x.detach())
    return layer.running_mean, layer.running_var


def recurrent(kind, *inputs, biases=2):
    layer = kind(4, 2)
    rows = next(layer.parameters()).shape[0]
    values = [matrix(rows, 4), matrix(rows, 2)] + [weight(rows) for _ in range(biases)]
    names = [name for name, _ in layer.named_parameters()]
    return torch.func.functional_call(layer, dict(zip(names, values + [torch.zeros(rows)])), inputs)


def both_ways(kind: type, x: torch.Tensor, lengths: list[int],
              biases: int = 2) -> tuple[torch.Tensor, torch.Tensor]:
    """The outputs and the last h of a bidirectional layer, for x [steps, batch, 4] with padding."""
    layer = kind(4, 2, bidirectional=True)
    rows = layer.weight_ih_l0.shape[0]
    values = []
    for _ in range(2):
        values += [matrix(rows, 4), matrix(rows, 2), weight(rows)]
        values += [weight(rows) if biases == 2 else torch.zeros(rows)]
    names = [name for name, _ in layer.named_parameters()]
    packed = nn.utils.rnn.pack_padded_sequence(x, lengths, enforce_sorted=False)
    outputs, state = torch.func.functional_call(layer, dict(zip(names, values)), (packed,))
    h = state[0] if kind is nn.LSTM else state
    return nn.utils.rnn.pad_packed_sequence(outputs)[0], h.transpose(0, 1)


def each_alone(network: Callable[[torch.Tensor], torch.Tensor], phrases: torch.Tensor) -> list:
    """What a network gives for each phrase without its padding: a mask must make no difference."""
    table, results, drawn = weight(4, 4), [], None
    for phrase in phrases:
        if drawn:  # every phrase meets the same weights
            repeated.extend(drawn)
        results.append(network(F.embedding(phrase[phrase != 0], table)))
        drawn = weights[1:]
    return results


def small_cnn(x: torch.Tensor) -> torch.Tensor:
    x = F.conv2d(x, filters(3, 2, 3, 3), weight(3), padding=1)
    x = F.max_pool2d(F.gelu(batch_norm(x)), 2)
    return dense(x.flatten(1), 2)


def attend(q, k, v, **options):
    q, k, v = (x.unflatten(-1, (2, -1)).transpose(1, 2) for x in (q, k, v))
    return F.scaled_dot_product_attention(q, k, v, **options).transpose(1, 2).flatten(2)


def multihead(x, context, causal=False, is_padding=None):
    values = {"in_proj_weight": torch.cat([matrix(4, 4) for _ in "qkv"]),
              "out_proj.weight": matrix(4, 4), "out_proj.bias": weight(4)}
    mask = torch.ones(3, 3).triu(1).bool() if causal else None
    layer = nn.MultiheadAttention(4, 2, batch_first=True)
    masks = {"attn_mask": mask, "key_padding_mask": is_padding}
    return torch.func.functional_call(layer, values, (x, context, context), masks)[0]


def transformer(x):
    normalized = affine(F.layer_norm, x)
    x = x + multihead(normalized, normalized)
    return x + dense(F.silu(dense(affine(F.layer_norm, x), 3)), 4)


def gated(activation, x):
    return activation(x[:, :2]) * x[:, 2:]


def slope(loss, x):
    return torch.autograd.grad(loss, x, create_graph=True)


def normal(mu, log_std):
    return Normal(mu, log_std.exp(), validate_args=False)


def descend(kind, slopes, **settings):
    """The weights after each step."""
    w = torch.linspace(-1, 1.75, 12).requires_grad_()
    optimizer, path = kind([w], lr=0.1, **settings), []
    for w.grad in slopes:
        optimizer.step()
        path.append(w.detach().clone())
    return path


def clipped(clip, slopes):
    w = torch.zeros(4, requires_grad=True)
    w.grad = slopes.clone()
    clip([w], 1.5)
    return w.grad


def schedule(make, *arguments, field="lr", scores=None, **settings):
    """The optimizer's field at the start, and after each of 12 steps."""
    optimizer = optim.SGD([torch.zeros(1)], lr=0.1)
    scheduler, path = make(optimizer, *arguments, **settings), []
    for step in range(12):
        path.append(optimizer.param_groups[0][field])
        scheduler.step(*[] if scores is None else [scores[step]])
    return torch.tensor(path + [optimizer.param_groups[0][field]])


def warmup_cosine(optimizer):
    parts = [schedulers.LinearLR(optimizer, 0.1, total_iters=4),
             schedulers.CosineAnnealingLR(optimizer, 8, 0.01)]
    return schedulers.SequentialLR(optimizer, parts, [4])


def one_cycle(**settings):
    """With the arguments that ?lr_scheduler_step says give our schedule."""
    return schedule(schedulers.OneCycleLR, 1, 12 + 1, pct_start=(4 + 1) / (12 + 1),
                    final_div_factor=1e4 / 25, **settings)


def of_x(function):
    return lambda x: function(x)


def of_pairs(function):
    return lambda a, b: function(a, b)


CASES = dict(
    **{name: of_x(getattr(torch, name)) for name in """
        abs acos acosh asin asinh atan atanh ceil cos cosh exp expm1 floor log log10 log1p log2
        logical_not neg relu round sigmoid sign sin sinh sqrt square tan tanh trunc""".split()},
    **{name: of_x(getattr(F, name))
       for name in "elu gelu hardsigmoid hardswish leaky_relu silu".split()},
    **{name: of_pairs(getattr(torch, name)) for name in """
        add div eq ge gt le logical_and logical_or lt maximum minimum mul ne pow remainder
        sub""".split()},
    floor_divide=lambda a, b: torch.div(a, b, rounding_mode="floor"),
    softplus=lambda x: F.softplus(x, threshold=50),
    gelu_tanh=lambda x: F.gelu(x, approximate="tanh"),
    step=lambda x: torch.heaviside(x.detach(), torch.tensor(0.0)),
    round_away=lambda x: torch.round(x),
    round_to_tens=lambda x: torch.round(x, decimals=-1),
    lgamma=lambda x: x.lgamma(),
    gamma=lambda chances: chances.mul(5).lgamma().exp(),
    digamma=lambda x: x.digamma(),
    trigamma=lambda x: x.polygamma(1),
    scale=lambda x: x * -0.5,
    scale_and_shift=lambda x: x * 0.5 + 2,
    cube=lambda x: x**3,
    inverse=lambda x: x**-1,
    fractional_power=lambda x: x**1.25,
    zeroth_power=lambda x: x**0,
    clamp=lambda x: x.clamp(-1, 2),
    half=lambda x: x.float().half().to(x.dtype),
    where=lambda a, b: torch.where(a > 0, a, b),
    detach=lambda a, b: a.detach() * b,
    add_one=lambda rows, bias: rows + bias.sum(),
    broadcast=lambda rows, bias, gains: (rows + bias) * gains,

    # Down the columns
    sum=lambda rows: rows.sum(),
    mean=lambda rows: rows.mean(),
    row_sums=lambda rows: rows.sum(0),
    row_means=lambda rows: rows.mean(0),
    column_sums=lambda columns: columns.sum(1),
    column_means=lambda columns: columns.mean(1),
    std=lambda columns: columns.std(1),
    cumsum=lambda rows: rows.flatten().cumsum(0),
    cumprod=lambda rows: rows.flatten().cumprod(0),
    cummax=lambda others: others.flatten().cummax(0).values,
    cummin=lambda others: others.flatten().cummin(0).values,
    column_cumsum=lambda columns: columns.cumsum(1),
    max=lambda columns: columns.max(1).values,
    argmax=lambda columns: columns.argmax(1),
    argsort=lambda columns: columns.argsort(dim=1, stable=True),
    argsort_down=lambda columns: columns.argsort(dim=1, stable=True, descending=True),
    top_k=lambda rows: rows.topk(2).indices,
    softmax=lambda columns: columns.softmax(1),
    masked_softmax=lambda rows, others: (rows * 0.5 + others).softmax(1),
    log_softmax=lambda columns: columns.log_softmax(1),
    logsumexp=lambda columns: columns.logsumexp(1),
    entropy=lambda columns: Categorical(logits=columns, validate_args=False).entropy(),
    norm=lambda columns: F.layer_norm(columns, [4]),
    rms_norm=lambda columns: F.rms_norm(columns, [4], eps=1e-5),
    l2_norm=lambda columns: F.normalize(columns, eps=1e-5),
    group_norm=lambda images: F.group_norm(images, 2),
    reglu=lambda rows: gated(F.relu, rows),
    geglu=lambda rows: gated(lambda x: F.gelu(x, approximate="tanh"), rows),
    swiglu=lambda rows: gated(F.silu, rows),

    split_reglu=lambda rows, others: rows.relu() * others,
    split_geglu=lambda rows, others: F.gelu(rows, approximate="tanh") * others,
    split_swiglu=lambda rows, others: F.silu(rows) * others,
    curvature=lambda others: slope((others.tanh().softmax(1) * (others / 4).asin()).sum(), others),

    # Moving elements
    same=lambda rows: rows.clone(),
    transpose=lambda rows: rows.T,
    permute=lambda images: images.permute(0, 3, 1, 2),
    slice=lambda rows: rows[:, 1:3],
    index=lambda rows: rows[[2, 0, 2]][:, [3, 1]],
    take=lambda rows, picks: rows.index_select(0, picks),
    gather=lambda rows, classes: rows.gather(1, classes[:, None]),
    stack_rows=lambda rows, others: torch.cat([rows, others], 1),
    stack_columns=lambda rows, wide: torch.cat([rows, wide]),
    tile=lambda bias: bias.repeat(3, 1),
    pad=lambda rows: F.pad(rows, (0, 1, 0, 2)),
    pad_both=lambda rows: F.pad(rows, (2, 1, 1, 0)),
    reflect=lambda rows: F.pad(rows, (2, 3), "reflect"),
    roll=lambda rows: rows.roll((-1, 1), (0, 1)),
    diag=lambda bias: bias.diag(),
    tril=lambda rows: rows.tril(),
    future=lambda rows: rows.masked_fill(torch.ones(3, 4).triu(1).bool(), -inf),
    set_slice=lambda rows, wide: rows.slice_scatter(wide, 0, 1),
    index_copy=lambda rows, wide, picks: rows.index_copy(0, picks[:2], wide),
    scatter=lambda rows, wide, places: rows.scatter(1, places, wide),
    scatter_add=lambda rows, wide, repeats: rows.scatter_add(1, repeats, wide),
    count_equal=lambda places, repeats: (places == repeats).sum(),
    arange=lambda: torch.arange(-1, 0.5, 0.25),

    # Products and images
    product=lambda rows, wide: wide @ rows.T,
    outer_product=lambda rows, state: state.T @ rows,
    batched_product=lambda tokens, memory: memory @ tokens.mT,
    conv_1d=lambda lines, line_kernel: F.conv1d(lines, line_kernel, None, 2, 1),
    conv_1d_dw=lambda lines, line_kernel: F.conv1d(lines, line_kernel[0, :, None], groups=2),
    conv_2d=lambda images, kernel: F.conv2d(images, kernel, None, (1, 2), (0, 1), (2, 1)),
    conv_2d_dw=lambda images, plane_kernel: F.conv2d(images, plane_kernel, None, 2, 1, groups=2),
    conv_3d=lambda volume, cube_kernel: F.conv3d(volume, cube_kernel.view(2, 2, 2, 2, 2)),
    conv_transpose_1d=lambda lines, line_kernel: F.conv_transpose1d(lines, line_kernel, None, 2, 1),
    conv_transpose_2d=lambda images, kernel: F.conv_transpose2d(images, kernel, stride=2),
    max_pool_1d=lambda columns: F.max_pool1d(columns, 4),
    avg_pool_1d=lambda lines: F.avg_pool1d(lines, 2),
    max_pool_2d=lambda images: F.max_pool2d(images, (2, 3), 2, 1),
    avg_pool_2d=lambda images: F.avg_pool2d(images, (2, 3), 2, 1),
    nearest=lambda tokens: F.interpolate(tokens[None], scale_factor=2),
    bilinear=lambda memory: F.interpolate(memory[None], scale_factor=2, mode="bilinear"),
    bicubic=lambda tokens: F.interpolate(tokens[None], scale_factor=2, mode="bicubic"),
    attention=lambda tokens, memory: attend(tokens, memory, memory),
    masked_attention=lambda others, wide, mask: attend(others[None], wide[None], wide[None],
                                                       attn_mask=mask),
    blind_attention=lambda labels: attend(*[labels[None]] * 3, attn_mask=torch.zeros(3, 3).bool()),
    causal_attention=lambda tokens: attend(tokens, tokens, tokens, is_causal=True, scale=0.3),
    one_head=lambda others, wide, mask: F.scaled_dot_product_attention(others, wide, wide, mask),

    # Layers
    linear=lambda rows: dense(rows, 2),
    linear_relu=lambda rows: dense(rows, 2).relu(),
    chain=lambda rows: dense(dense(rows, 3).tanh(), 2).sigmoid(),
    classifier=lambda others: dense(others, 3).softmax(1),
    conv_layer=lambda images: F.conv2d(images, filters(2, 2, 2, 3), weight(2), (1, 2), (0, 1),
                                       (2, 1)),
    same_conv=lambda images: F.conv2d(images, filters(1, 2, 3, 3), weight(1), padding="same"),
    sequence_conv=lambda tokens: F.conv1d(tokens.mT, filters(2, 4, 2), weight(2)).mT,
    max_pool=lambda images: F.max_pool2d(images, 2),
    global_max_pool=lambda images: F.adaptive_max_pool2d(images, 1),
    global_avg_pool=lambda images: F.adaptive_avg_pool2d(images, 1),
    sequence_mean=lambda tokens: tokens.mean(1),
    sequence_transpose=lambda tokens: tokens.mT,
    doubled=lambda rows: rows + rows,
    twice=lambda rows: rows.repeat(1, 2),
    layer_norm=lambda rows: affine(F.layer_norm, rows),
    rms_layer=lambda rows: affine(F.rms_norm, rows),
    batch_norm=lambda rows: batch_norm(rows),
    batch_norm_eval=lambda rows: batch_norm(rows, False),
    image_batch_norm=lambda images: batch_norm(images),
    running_statistics=lambda rows: running_statistics(rows),
    dropout=lambda: F.dropout(torch.full([200], 3.0), 0.25).unique(),
    dropped_nan=lambda: F.dropout(torch.full([200], nan), 0.25).isnan().all(),
    embedding=lambda picks: F.embedding(picks, weight(3, 2)),
    lstm_cell=lambda rows, state: recurrent(nn.LSTMCell, rows, (state, state * 2)),
    gru_cell=lambda rows, state: recurrent(nn.GRUCell, rows, state),
    lstm=lambda tokens: recurrent(nn.LSTM, tokens)[0],
    gru=lambda tokens: recurrent(nn.GRU, tokens)[0],
    lstm_layer=lambda tokens: recurrent(nn.LSTM, tokens.transpose(0, 1), biases=1)[0][-1],
    multihead=lambda rows, wide: multihead(rows, wide),
    causal_multihead=lambda tokens: multihead(tokens, tokens, True),
    transformer=lambda tokens: transformer(tokens),
    cnn=lambda pictures: small_cnn(pictures),
    causal_conv=lambda signals: F.conv1d(F.pad(signals, (4, 0)), filters(3, 2, 3), weight(3), 2,
                                         dilation=2),
    causal_sequence_conv=lambda series: F.conv1d(F.pad(series.mT, (2, 0)), filters(2, 4, 2),
                                                 weight(2), dilation=2).mT,
    dilated_same_conv=lambda pictures: F.conv2d(pictures, filters(1, 2, 3, 3), weight(1),
                                                padding="same", dilation=(1, 2)),
    spreading_conv=lambda images, kernel, bias: F.conv_transpose2d(
        images, kernel, bias[:2], (2, 3), (1, 0), (1, 2), 1, (2, 1)),
    transposed_layer=lambda pictures: F.conv_transpose2d(
        pictures, filters(2, 3, 2, 3), weight(3), (2, 3), (0, 1), (1, 0), 1, (2, 1)),
    same_transposed=lambda pictures: F.conv_transpose2d(
        pictures, filters(2, 1, 3, 4), weight(1), 2, 1, (1, 0)).tanh(),
    padded_max_pool=lambda images: F.max_pool2d(images, (2, 3), 2, 1),
    ceiling_max_pool=lambda pictures: F.max_pool2d(pictures, 2, ceil_mode=True),
    same_avg_pool=lambda pictures: F.avg_pool2d(pictures, 3, 1, 1, count_include_pad=False),
    line_max_pool=lambda signals: F.max_pool1d(signals, 3, 2, 1),
    sequence_max_pool=lambda series: F.max_pool1d(series.mT, 2, 1).mT,
    sequence_avg_pool=lambda series: F.avg_pool1d(series.mT, 3, 2, 1).mT,
    sequence_max=lambda tokens: F.adaptive_max_pool1d(tokens.mT, 1),
    masked_max=lambda signals: [signals[0].max(1).values, signals[1, :, :3].max(1).values],
    masked_mean=lambda signals: [signals[0].mean(1), signals[1, :, :3].mean(1)],
    nearest_images=lambda pictures: F.interpolate(pictures, scale_factor=(2, 3)),
    bilinear_images=lambda pictures: F.interpolate(pictures, scale_factor=(2, 3), mode="bilinear"),
    linear_lines=lambda signals: F.interpolate(signals, scale_factor=3, mode="linear"),
    repeated_steps=lambda series: series.repeat_interleave(2, 1),
    permute_samples=lambda pictures: pictures.permute(0, 3, 1, 2),
    channel_softmax=lambda pictures: pictures.softmax(1),
    image_batch_norm_eval=lambda images: batch_norm(images, False),
    padded_embedding=lambda picks: F.embedding(picks, weight(3, 2), padding_idx=2),
    bidirectional_lstm=lambda series: both_ways(nn.LSTM, series.view(3, 2, 4), [3, 3]),
    packed_gru=lambda series: both_ways(nn.GRU, series.view(3, 2, 4), [2, 3]),
    bidirectional_layer=lambda series: both_ways(nn.LSTM, series.transpose(0, 1), [3, 3],
                                                 1)[0].transpose(0, 1),
    padded_multihead=lambda series: multihead(
        series, series, is_padding=torch.tensor([[False, False, True], [False, True, True]])),
    padded_attention=lambda series, memory: attend(
        series, memory, memory, attn_mask=torch.tensor([[1, 1], [1, 0]]).bool()[:, None, None]),
    phrase_lstm=lambda phrases: each_alone(
        lambda x: both_ways(nn.LSTM, x[:, None], [len(x)], 1)[1], phrases),
    phrase_transformer=lambda phrases: each_alone(lambda x: transformer(x).mean(0), phrases),
    phrase_cnn=lambda phrases: each_alone(
        lambda x: F.max_pool1d(F.conv1d(x.T, filters(2, 4, 2), weight(2)), 2, 1).mean(1), phrases),

    # Losses and distributions
    mse=lambda rows, labels: F.mse_loss(rows, labels),
    mae=lambda rows, labels: F.l1_loss(rows, labels),
    mean_huber=lambda rows, labels: F.huber_loss(rows, labels),
    huber=lambda a, b: F.huber_loss(a, b, "none", 2),
    smooth_l1=lambda a, b: F.smooth_l1_loss(a, b, reduction="none", beta=2),
    sharp_l1=lambda a, b: F.smooth_l1_loss(a, b, reduction="none", beta=0),
    class_cross_entropy=lambda rows, classes: F.cross_entropy(rows, classes),
    cross_entropy=lambda rows, labels: F.cross_entropy(rows, labels),
    nll=lambda shares, labels: -torch.xlogy(labels, shares).sum() / 3,
    poisson=lambda chances, labels: F.poisson_nll_loss(chances, labels, log_input=False, eps=1e-7),
    binary_cross_entropy=lambda chances, labels: F.binary_cross_entropy(chances, labels),
    normal_log_prob=lambda rows, others, bias: normal(others, bias).log_prob(rows).sum(1),
    normal_entropy=lambda others: normal(0, others).entropy().sum(1),

    # Optimizers, clipping and schedules
    sgd=lambda slopes: descend(optim.SGD, slopes),
    momentum=lambda slopes: descend(optim.SGD, slopes, momentum=0.9),
    adam=lambda slopes: descend(optim.Adam, slopes),
    adamw=lambda slopes: descend(optim.AdamW, slopes, betas=(0.5, 0.9), eps=1e-3),
    late_adam=lambda slopes: descend(optim.Adam, [None, slopes[0].sign()]),
    rmsprop=lambda slopes: descend(optim.RMSprop, slopes),
    full_rmsprop=lambda slopes: descend(optim.RMSprop, slopes, alpha=0.9, weight_decay=0.1,
                                        momentum=0.5, centered=True),
    lerp=lambda rows, others: torch.lerp(others, rows, 0.25).detach(),
    copy=lambda rows, others: others.detach().copy_(rows.detach()),
    table=lambda labels, picks: (labels * 0).index_copy(0, picks.new([2, 1, 0]), labels)[picks],
    clip_norm=lambda steep: clipped(nn.utils.clip_grad_norm_, steep),
    clip_value=lambda steep: clipped(nn.utils.clip_grad_value_, steep),
    step_schedule=lambda: schedule(schedulers.StepLR, 5, 0.5),
    cosine_schedule=lambda: schedule(schedulers.CosineAnnealingLR, 10, 0.01),
    cosine_decay=lambda: schedule(schedulers.CosineAnnealingLR, 10, 0.01),
    restarts=lambda: schedule(schedulers.CosineAnnealingWarmRestarts, 3, 2, 0.01),
    triangular=lambda: schedule(schedulers.CyclicLR, 0.1, 1, 2, 3),
    triangular2=lambda: schedule(schedulers.CyclicLR, 0.1, 1, 2, mode="triangular2"),
    exp_range=lambda: schedule(schedulers.CyclicLR, 0.1, 1, 2, mode="exp_range", gamma=0.9),
    one_cycle=lambda: one_cycle(),
    linear_cycle=lambda: one_cycle(anneal_strategy="linear"),
    cycled_momentum=lambda: one_cycle(field="momentum"),
    warmup_cosine=lambda: schedule(warmup_cosine),
    plateau=lambda scores: schedule(schedulers.ReduceLROnPlateau, "min", 0.5, 1, 1e-4, "abs",
                                    min_lr=0.01, scores=scores),
)

# ---- Running them ----


def outcome(case, inputs, dtype):
    torch.set_default_dtype(dtype)
    weights.clear()
    inputs = {name: x.to(dtype, copy=True) if x.is_floating_point() else x
              for name, x in inputs.items()}
    leaves = [inputs[name].requires_grad_() for name in sorted(inputs) if name in VARIABLES]
    y = case(**inputs)
    y = torch.cat([part.flatten() for part in ([y] if torch.is_tensor(y) else y)])
    leaves += weights
    gradients = map(torch.zeros_like, leaves)
    if y.requires_grad:  # the result's own gradient is 1, -1.25, 1.5, -1.75, 2, over and over
        g = torch.tensor([1, -1.25, 1.5, -1.75, 2]).repeat(len(y))[:len(y)]
        gradients = torch.autograd.grad(y, leaves, g, materialize_grads=True)
    return torch.cat([part.detach().flatten().double() for part in [y, *gradients]])


def outcomes(case):
    given = {name: (VARIABLES | CONSTANTS)[name] for name in inspect.signature(case).parameters}
    runs = [{name: x[run % len(x)] for name, x in given.items()}
            for run in range(max(map(len, given.values()), default=1))]
    return torch.stack([torch.stack([outcome(case, inputs, dtype)
                                     for dtype in (torch.float64, torch.float32)])
                        for inputs in runs])


tensors = {f"case/{name}": outcomes(case) for name, case in CASES.items()}
tensors |= {f"variable/{name}": torch.stack(runs) for name, runs in VARIABLES.items()}
tensors |= {f"constant/{name}": torch.stack(runs) for name, runs in CONSTANTS.items()}

data = [(x if x.is_floating_point() else x.int()).numpy().tobytes() for x in tensors.values()]
header = json.dumps({
    name: dict(dtype="F64" if x.is_floating_point() else "I32", shape=x.shape,
               data_offsets=[end - len(part), end])
    for (name, x), part, end in zip(tensors.items(), data, itertools.accumulate(map(len, data)))
} | {"__metadata__": {"torch": torch.__version__}}).encode()
with lzma.open("tests/testthat/fixtures/torch-cases.safetensors.xz", "wb") as file:
    file.write(b"".join([len(header).to_bytes(8, "little"), header, *data]))
