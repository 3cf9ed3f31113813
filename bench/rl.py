"""The trainings of ../inst/examples/ppo.R and sac.R in PyTorch, with the same settings.

usage: rl.py ppo|sac SEED
Prints one line: CPU seconds,environment steps,final mean return. rl.R runs it.
"""
import copy
import sys
import time

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from torch.distributions import Categorical, Distribution, Normal


class CartPoles:
    def __init__(self, n: int) -> None:
        self.state = np.random.uniform(-0.05, 0.05, (n, 4))
        self.age = np.zeros(n, int)
        self.returns: list[int] = []

    def step(self, action: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Gives the successors, and whether each fell or ended at all. Those that end restart."""
        _, speed, angle, spin = self.state.T
        sine, cosine = np.sin(angle), np.cos(angle)
        push = (20 * action - 10 + 0.05 * spin**2 * sine) / 1.1
        turn = (9.8 * sine - cosine * push) / (0.5 * (4 / 3 - 0.1 * cosine**2 / 1.1))
        successor = self.state + 0.02 * np.array([speed, push - 0.05 * turn * cosine / 1.1, spin, turn]).T
        self.age += 1
        fell = (abs(successor[:, 0]) > 2.4) | (abs(successor[:, 2]) > 12 * np.pi / 180)
        done = fell | (self.age == 500)
        self.state = successor.copy()
        if done.any():
            self.returns += self.age[done].tolist()
            self.state[done] = np.random.uniform(-0.05, 0.05, (done.sum(), 4))
            self.age[done] = 0
        return successor, fell, done


class Pendulums:
    def __init__(self, n: int) -> None:
        self.angle, self.speed = np.random.uniform(-np.pi, np.pi, n), np.random.uniform(-1, 1, n)

    def observe(self) -> np.ndarray:
        return np.array([np.cos(self.angle), np.sin(self.angle), self.speed], np.float32).T

    def step(self, action: np.ndarray) -> np.ndarray:
        cost = ((self.angle + np.pi) % (2 * np.pi) - np.pi) ** 2 + 0.1 * self.speed**2 + 0.004 * action**2
        self.speed = np.clip(self.speed + 0.05 * (15 * np.sin(self.angle) + 6 * action), -8, 8)
        self.angle = self.angle + 0.05 * self.speed
        return -cost


def network(inputs: int, outputs: int, activation: type, gains: tuple[float, ...] = ()) -> nn.Module:
    """Orthogonal weights if there are gains, else Glorot's, as ag_linear() has."""
    layers = [nn.Linear(inputs, 64), nn.Linear(64, 64), nn.Linear(64, outputs)]
    for i, layer in enumerate(layers):
        if gains:
            nn.init.orthogonal_(layer.weight, gains[i])
        else:
            nn.init.xavier_uniform_(layer.weight)
        nn.init.zeros_(layer.bias)
    return nn.Sequential(layers[0], activation(), layers[1], activation(), layers[2])


def ppo(iterations: int = 300, envs: int = 16, horizon: int = 32, epochs: int = 4, minibatch: int = 128,
        lr: float = 1e-3, gamma: float = 0.99) -> tuple[int, float]:
    actor = network(4, 2, nn.Tanh, (2**0.5, 2**0.5, 0.01))
    critic = network(4, 1, nn.Tanh, (2**0.5, 2**0.5, 1))
    parameters = [*actor.parameters(), *critic.parameters()]
    optimizer = torch.optim.Adam(parameters, lr, fused=True)
    env = CartPoles(envs)
    states, successors = np.zeros((2, horizon, envs, 4), np.float32)
    log_ps, fell, done, advantages = np.zeros((4, horizon, envs), np.float32)
    actions = np.zeros((horizon, envs), np.int64)
    for iteration in range(iterations):
        optimizer.param_groups[0]["lr"] = lr * (1 - iteration / iterations)
        with torch.no_grad():
            for t in range(horizon):
                states[t] = env.state
                policy = Categorical(logits=actor(torch.from_numpy(states[t])))
                action = policy.sample()
                actions[t], log_ps[t] = action.numpy(), policy.log_prob(action).numpy()
                successors[t], fell[t], done[t] = env.step(actions[t])
            values, following = (critic(torch.from_numpy(x))[..., 0].numpy() for x in (states, successors))
        surprises = (1 - fell) * (1 - gamma + gamma * following) - values
        carried = 0
        for t in reversed(range(horizon)):
            advantages[t] = carried = surprises[t] + gamma * 0.95 * (1 - done[t]) * carried
        batch = [torch.from_numpy(x).flatten(0, 1) for x in (states, actions, log_ps, advantages, advantages + values)]
        for _ in range(epochs):
            for index in torch.randperm(horizon * envs).split(minibatch):
                state, action, old_log_p, advantage, target = (x[index] for x in batch)
                advantage = (advantage - advantage.mean()) / (advantage.std() + 1e-8)
                ratio = (Categorical(logits=actor(state)).log_prob(action) - old_log_p).exp()
                gain = torch.min(ratio * advantage, ratio.clamp(0.8, 1.2) * advantage)
                loss = 0.5 * F.mse_loss(critic(state)[:, 0], target) - gain.mean()
                optimizer.zero_grad()
                loss.backward()
                nn.utils.clip_grad_norm_(parameters, 0.5, foreach=True)
                optimizer.step()
    return iterations * horizon * envs, np.mean(env.returns[-100:])


def sac(rounds: int = 10, episode: int = 200, batch: int = 100, lr: float = 1e-3,
        gamma: float = 0.98) -> tuple[int, float]:
    actor = network(3, 2, nn.ReLU)
    critics = nn.ModuleList(network(4, 1, nn.ReLU) for _ in range(2))
    targets = copy.deepcopy(critics)
    log_alpha = torch.zeros(1, requires_grad=True)
    weights = [list(critics.parameters()), list(actor.parameters()), [log_alpha]]
    for_critics, for_actor, for_alpha = (torch.optim.Adam(own, lr, fused=True) for own in weights)
    target_weights = list(targets.parameters())

    def act(seen: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        mean, log_std = actor(seen).chunk(2, 1)
        normal = Normal(mean, log_std.clamp(-5, 2).exp())
        raw = normal.rsample()
        return raw.tanh(), normal.log_prob(raw) - 2 * (np.log(2) - raw - F.softplus(-2 * raw))

    def soft_value(pair: nn.ModuleList, seen: torch.Tensor, action: torch.Tensor, log_p: torch.Tensor) -> torch.Tensor:
        x = torch.cat([seen, action], 1)
        return torch.min(pair[0](x), pair[1](x)) - log_alpha.detach().exp() * log_p

    def minimize(optimizer: torch.optim.Optimizer, loss: torch.Tensor) -> None:
        optimizer.zero_grad()
        loss.backward(inputs=optimizer.param_groups[0]["params"])  # no gradient that is not used
        optimizer.step()

    def update(x: torch.Tensor) -> None:
        with torch.no_grad():
            target = x[:, 4:5] + gamma * soft_value(targets, x[:, 5:], *act(x[:, 5:]))
        minimize(for_critics, F.mse_loss(critics[0](x[:, :4]), target) + F.mse_loss(critics[1](x[:, :4]), target))
        action, log_p = act(x[:, :3])
        minimize(for_actor, -soft_value(critics, x[:, :3], action, log_p).mean())
        minimize(for_alpha, log_alpha.exp() * (1 - log_p.detach()).mean())
        with torch.no_grad():
            torch._foreach_lerp_(target_weights, weights[0], 0.005)

    @torch.no_grad()
    def test() -> float:
        env = Pendulums(100)
        return sum(env.step(actor(torch.from_numpy(env.observe()))[:, 0].tanh().numpy()).mean() for _ in range(episode))

    memory = np.zeros((rounds * 5 * episode, 8), np.float32)
    for size in range(1, len(memory) + 1):
        if size % episode == 1:
            env = Pendulums(1)
        seen = env.observe()
        with torch.no_grad():
            action = act(torch.from_numpy(seen))[0].numpy()[0]
        memory[size - 1] = np.concatenate([seen[0], action, env.step(action), env.observe()[0]])
        if size > 5 * episode:
            update(torch.from_numpy(memory[np.random.randint(size, size=batch)]))
        if size % (5 * episode) == 0:
            score = test()
    return len(memory), score


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.manual_seed(int(sys.argv[2]))
    np.random.seed(int(sys.argv[2]))
    Distribution.set_default_validate_args(False)
    torch.optim.Adam([torch.zeros(1)])  # the first optimizer imports for a second; that is not training
    start = time.process_time()
    steps, score = {"ppo": ppo, "sac": sac}[sys.argv[1]]()
    print(f"{time.process_time() - start:.2f},{steps},{score:.1f}")
