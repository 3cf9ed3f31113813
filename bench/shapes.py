"""Times the rows of shapes.csv in PyTorch or JAX, on the CPU.

usage: shapes.py torch|jax [kind ...]
"""
import csv
import os
import sys
from typing import Any, Callable

import numpy as np

import peers
from peers import normal, report, weights


class Torch:
    name = "torch"

    def __init__(self) -> None:
        import torch

        torch.set_num_threads(len(os.sched_getaffinity(0)))
        self.torch, self.relu, self.tanh = torch, torch.relu, torch.tanh

    def dense(self, x: Any, w: Any, b: Any) -> Any:
        return self.torch.addmm(b, x, w)

    def norm(self, x: Any, gain: Any, shift: Any) -> Any:
        return self.torch.nn.functional.layer_norm(x, gain.shape, gain, shift)

    def lstm(self, x: Any, p: list) -> Any:
        zeros = x.new_zeros(1, x.shape[1], p[1].shape[1])
        return self.torch.lstm(x, (zeros, zeros), p, True, 1, 0.0, True, False, False)[0]

    def update(self, forward: Callable, params: list, x: np.ndarray, y: np.ndarray) -> Callable:
        torch = self.torch
        p = [torch.tensor(w, requires_grad=True) for w in params]
        optimizer = torch.optim.Adam(p, lr=3e-4, fused=True)
        inputs, targets = torch.from_numpy(x), torch.from_numpy(y)

        def step() -> float:
            optimizer.zero_grad()
            loss = torch.nn.functional.mse_loss(forward(p, inputs), targets)
            loss.backward()
            optimizer.step()
            return loss.item()

        return step

    def gather(self, table: np.ndarray, index: np.ndarray) -> Callable:
        rows, at = self.torch.from_numpy(table), self.torch.from_numpy(index)
        return lambda: rows.index_select(0, at).sum().item()


class Jax:
    name = "jax-jit"

    def __init__(self) -> None:
        import jax

        jax.config.update("jax_platforms", "cpu")
        jax.config.update("jax_cpu_enable_async_dispatch", False)
        self.jax, self.relu, self.tanh = jax, jax.nn.relu, jax.numpy.tanh

    def dense(self, x: Any, w: Any, b: Any) -> Any:
        return x @ w + b

    def norm(self, x: Any, gain: Any, shift: Any) -> Any:
        return self.jax.nn.standardize(x) * gain + shift

    def lstm(self, x: Any, p: list) -> Any:
        sigmoid = self.jax.nn.sigmoid

        def step(state: tuple, given: Any) -> tuple:
            i, f, g, o = self.jax.numpy.split(given + state[0] @ p[1].T, 4, 1)
            cell = sigmoid(f) * state[1] + sigmoid(i) * self.tanh(g)
            hidden = sigmoid(o) * self.tanh(cell)
            return (hidden, cell), hidden

        zeros = self.jax.numpy.zeros((x.shape[1], p[1].shape[1]))
        return self.jax.lax.scan(step, (zeros, zeros), x @ p[0].T + p[2] + p[3])[1]

    def update(self, forward: Callable, params: list, x: np.ndarray, y: np.ndarray) -> Callable:
        jnp = self.jax.numpy

        def adam(state: tuple, x: Any, y: Any) -> tuple:
            p, m, v, t = state
            loss, g = self.jax.value_and_grad(lambda p: ((forward(p, x) - y) ** 2).mean())(p)
            t += 1
            m = [0.9 * a + 0.1 * b for a, b in zip(m, g)]
            v = [0.999 * a + 0.001 * b * b for a, b in zip(v, g)]
            p = [w - 3e-4 * (a / (1 - 0.9**t)) / (jnp.sqrt(b / (1 - 0.999**t)) + 1e-8) for w, a, b in zip(p, m, v)]
            return (p, m, v, t), loss

        compiled = self.jax.jit(adam, donate_argnums=0)
        state = (*([jnp.array(w * keep) for w in params] for keep in (1, 0, 0)), jnp.float32(0))

        def step() -> float:
            nonlocal state
            state, loss = compiled(state, x, y)
            return float(loss)

        return step

    def gather(self, table: np.ndarray, index: np.ndarray) -> Callable:
        compiled = self.jax.jit(lambda table, index: table[index].sum())
        return lambda: float(compiled(table, index))


def network(peer: Any, kind: str, w: tuple[int, ...], batch: int) -> tuple[Callable, list]:
    """A forward function of (parameters, x), and those parameters."""

    def normalized(p: list, x: Any) -> Any:
        for i in range(0, 4, 2):
            x = peer.relu(peer.norm(peer.dense(x, *p[i : i + 2]), *p[6 + i : 8 + i]))
        return peer.dense(x, *p[4:6])

    def recurrent(p: list, x: Any) -> Any:
        encoded = peer.tanh(peer.dense(x, *p[:2])).reshape(-1, batch, w[1])
        return peer.dense(peer.lstm(encoded, p[4:]).reshape(-1, w[2]), *p[2:4])

    def puzzle(p: list, x: Any) -> Any:
        x = peer.relu(peer.dense(peer.relu(peer.dense(x, *p[:2])), *p[2:4]))
        for i in (4, 8):
            x = peer.relu(x + peer.dense(peer.relu(peer.dense(x, *p[i : i + 2])), *p[i + 2 : i + 4]))
        return peer.dense(x, *p[12:])

    if kind == "norm":
        return normalized, weights(w) + [np.full(n, value, np.float32) for n in w[1:3] for value in (1, 0)]
    if kind == "puzzle":
        return puzzle, weights(w[:3] + (w[2],) * 4 + w[3:])
    gates = 4 * w[2]
    cell = [normal(gates, w[1]) / 14, normal(gates, w[2]) / 14, normal(gates) / 14, normal(gates) / 14]
    return recurrent, weights(w[:2]) + weights(w[2:]) + cell


def time_row(peer: Any, row: dict[str, str]) -> None:
    label, kind = " ".join(row.values()), row["kind"]
    w, batch = tuple(map(int, row["widths"].split("-"))), int(row["batch"])
    if kind in peers.NETS:  # a reference workload at another size
        peers.NETS[kind] = (w, batch)
        peers.report = lambda name, device, _, call: report(name, device, label, call)
        (peers.run_torch if peer.name == "torch" else peers.run_jax)("cpu", kind)
    elif kind == "gather":
        report(peer.name, "cpu", label, peer.gather(normal(w[1], w[0]), peers.RNG.integers(0, w[1], batch)))
    else:
        count = batch * int(row["steps"])
        step = peer.update(*network(peer, kind, w, batch), normal(count, w[0]), normal(count, w[-1]))
        report(peer.name, "cpu", label, step)


if __name__ == "__main__":
    chosen = {"torch": Torch, "jax": Jax}[sys.argv[1]]()
    with open("bench/shapes.csv") as table:
        for line in csv.DictReader(table):
            if len(sys.argv) == 2 or line["kind"] in sys.argv[2:]:
                time_row(chosen, line)
