"""Times the reference workloads (see ../docs/performance.md) in PyTorch and JAX.

usage: peers.py torch|jax cpu|gpu [workload ...]
Prints one CSV line per figure: peer,device,workload,microseconds.
Limit CPU cores from outside, with taskset, so that every contender gets the same ones.
"""
import os
import signal
import statistics
import sys
import time
from typing import Any, Callable

import numpy as np

# name: (layer widths, batch)
NETS = {
    "act": ((8, 64, 64, 4), 1),
    "ppo": ((8, 64, 64, 4), 64),
    "dqn": ((32, 256, 256, 8), 256),
    "wide": ((784, 1024, 1024, 10), 1024),
}
GEMM_SIZE = {"cpu": 1024, "gpu": 4096}
RNG = np.random.default_rng(1)


def normal(*shape: int) -> np.ndarray:
    return RNG.standard_normal(shape).astype(np.float32)


def weights(widths: tuple[int, ...]) -> list[np.ndarray]:
    out = []
    for fan_in, fan_out in zip(widths, widths[1:]):
        out += [normal(fan_in, fan_out) / np.float32(fan_in**0.5), np.zeros(fan_out, np.float32)]
    return out


def problem(name: str) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """The parameters and one batch of a workload."""
    widths, n = NETS[name]
    params, batch = weights(widths), [normal(n, widths[0])]
    if name == "ppo":
        params += weights(widths[:-1] + (1,))
        batch += [RNG.integers(0, widths[-1], (n, 1)), normal(n, 1) * 0.1 - 1.4, normal(n, 1), normal(n, 1)]
    elif name != "act":
        batch += [normal(n, widths[-1])]
    return params, batch


def mlp(p: list, x: Any, activation: Callable) -> Any:
    for i in range(0, len(p) - 2, 2):
        x = activation(x @ p[i] + p[i + 1])
    return x @ p[-2] + p[-1]


def report(peer: str, device: str, name: str, call: Callable[[], Any]) -> None:
    """Median of 7 rounds of about 0.15 s, after a warm-up."""
    for _ in range(5):
        call()
    start = time.perf_counter()
    call()
    reps = max(1, int(0.15 / (time.perf_counter() - start)))
    rounds = []
    for _ in range(7):
        if os.environ.get("IN_TURN"):  # see in-turn.py
            os.kill(os.getpid(), signal.SIGSTOP)
        start = time.perf_counter()
        for _ in range(reps):
            call()
        rounds.append((time.perf_counter() - start) / reps)
    print(f"{peer},{device},{name},{statistics.median(rounds) * 1e6:.2f}", flush=True)


def run_torch(device: str, name: str) -> None:
    import torch
    import torch.nn.functional as F

    gpu = device == "gpu"
    dev = "cuda" if gpu else "cpu"
    torch.set_num_threads(len(os.sched_getaffinity(0)))
    if name == "op":
        a = torch.ones(16, 16, device=dev)
        return report("torch", device, name, lambda: a + a)
    if name == "gemm":
        for dtype in (torch.float32, torch.float16 if gpu else torch.float64):
            a = torch.randn(GEMM_SIZE[device], GEMM_SIZE[device], device=dev, dtype=dtype)
            report("torch", device, f"gemm-f{torch.finfo(dtype).bits}", lambda: (a @ a)[0, 0].item())
        return

    params, batch = problem(name)
    p = [torch.tensor(w, device=dev, requires_grad=name != "act") for w in params]
    host = [torch.from_numpy(b) for b in batch]
    opt = None if name == "act" else torch.optim.Adam(p, lr=3e-4, fused=True, capturable=gpu)

    def net(p: list, x: Any, activation: Callable) -> Any:
        for i in range(0, len(p) - 2, 2):
            x = activation(torch.addmm(p[i + 1], x, p[i]))
        return torch.addmm(p[-1], x, p[-2])

    def step(x: Any, *rest: Any) -> Any:
        if name == "act":
            return net(p, x, torch.tanh)
        opt.zero_grad()
        if name == "ppo":
            action, old, adv, ret = rest
            logp = F.log_softmax(net(p[:6], x, torch.tanh), 1)
            ratio = (logp.gather(1, action) - old).exp()
            loss = (-torch.minimum(ratio * adv, ratio.clamp(0.8, 1.2) * adv).mean()
                    + 0.5 * F.mse_loss(net(p[6:], x, torch.tanh), ret)
                    + 0.01 * (logp.exp() * logp).sum(1).mean())
        else:
            loss = F.mse_loss(net(p, x, torch.relu), rest[0])
        loss.backward()
        if name == "ppo":
            torch.nn.utils.clip_grad_norm_(p, 0.5, foreach=True)
        opt.step()
        return loss.detach()

    report("torch", device, name, lambda: step(*[h.to(dev) for h in host]).cpu())
    if not gpu:
        return
    static, pinned = [h.to(dev) for h in host], [h.pin_memory() for h in host]
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = step(*static)

    def replay() -> Any:
        for s, h in zip(static, pinned):
            s.copy_(h, non_blocking=True)
        graph.replay()
        return out.cpu()

    report("torch-cudagraph", device, name, replay)


def run_jax(device: str, name: str) -> None:
    import jax
    import jax.numpy as jnp

    if name in ("op", "gemm"):
        return
    jax.config.update("jax_platforms", "cuda" if device == "gpu" else "cpu")
    jax.config.update("jax_default_matmul_precision", "highest")
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    params, batch = problem(name)
    p = [jnp.asarray(w) for w in params]
    if name == "act":
        forward = jax.jit(lambda p, x: mlp(p, x, jnp.tanh))
        return report("jax-jit", device, name, lambda: np.asarray(forward(p, batch[0])))

    def loss_of(p: list, x: Any, *rest: Any) -> Any:
        if name != "ppo":
            return ((mlp(p, x, jax.nn.relu) - rest[0]) ** 2).mean()
        action, old, adv, ret = rest
        logp = jax.nn.log_softmax(mlp(p[:6], x, jnp.tanh))
        ratio = jnp.exp(jnp.take_along_axis(logp, action, 1) - old)
        return (-jnp.minimum(ratio * adv, jnp.clip(ratio, 0.8, 1.2) * adv).mean()
                + 0.5 * ((mlp(p[6:], x, jnp.tanh) - ret) ** 2).mean()
                + 0.01 * (jnp.exp(logp) * logp).sum(1).mean())

    def update(state: tuple, *data: Any) -> tuple:
        p, m, v, t = state
        loss, g = jax.value_and_grad(loss_of)(p, *data)
        if name == "ppo":
            scale = jnp.minimum(1, 0.5 / (jnp.sqrt(sum((x * x).sum() for x in g)) + 1e-6))
            g = [x * scale for x in g]
        t += 1
        m = [0.9 * a + 0.1 * b for a, b in zip(m, g)]
        v = [0.999 * a + 0.001 * b * b for a, b in zip(v, g)]
        p = [w - 3e-4 * (a / (1 - 0.9**t)) / (jnp.sqrt(b / (1 - 0.999**t)) + 1e-8) for w, a, b in zip(p, m, v)]
        return (p, m, v, t), loss

    step = jax.jit(update, donate_argnums=0)
    state = (p, [jnp.zeros_like(w) for w in p], [jnp.zeros_like(w) for w in p], jnp.float32(0))

    def call() -> float:
        nonlocal state
        state, loss = step(state, *batch)
        return float(loss)

    report("jax-jit", device, name, call)


if __name__ == "__main__":
    runner = {"torch": run_torch, "jax": run_jax}[sys.argv[1]]
    for workload in sys.argv[3:] or ["op", *NETS, "gemm"]:
        runner(sys.argv[2], workload)
