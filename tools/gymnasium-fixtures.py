"""Writes Gymnasium's transitions for the built-in tasks, to tests/testthat/fixtures/gymnasium/.

Needs Gymnasium (conda-forge: gymnasium). A row is a state, an action, the next state, the reward,
whether that ended the episode, and the observation.
"""
import csv
from pathlib import Path

import gymnasium
import numpy as np

FOLDER = Path("tests/testthat/fixtures/gymnasium")

# name: Gymnasium's, and how far from 0 the states start that are tried
TASKS = {
    "cartpole": ("CartPole-v1", [2.4, 2, 0.2, 2]),
    "pendulum": ("Pendulum-v1", [7, 8]),
    "acrobot": ("Acrobot-v1", [3, 3, 12, 25]),
    "mountain_car": ("MountainCar-v0", [1.2, 0.07]),
}


def write(name: str, rows: list[list[float]]) -> None:
    with open(FOLDER / f"{name}.csv", "w", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows([[f"{x:.9g}" for x in row] for row in rows])


def trajectories(name: str, reach: list[float]) -> list[list[float]]:
    env, rng, rows = gymnasium.make(name).unwrapped, np.random.default_rng(1), []
    env.action_space.seed(1)
    while len(rows) < 120:
        env.reset(seed=1)
        env.state = rng.uniform(-1, 1, len(reach)) * reach
        if name == "MountainCar-v0":
            env.state[0] = min(env.state[0], 0.49)
        for _ in range(8):
            state, action = list(env.state), env.action_space.sample()
            seen, reward, done, _, _ = env.step(action)
            rows.append([*state, *np.ravel(action), *env.state, reward, done, *seen])
            if done:
                break
    return rows


FOLDER.mkdir(exist_ok=True)
for task, (known_as, limits) in TASKS.items():
    write(task, trajectories(known_as, limits))

# Its table of cell, action, probability, next cell, reward and end.
lake = gymnasium.make("FrozenLake-v1").unwrapped
write("frozen_lake", [[cell, action, *outcome] for cell in range(16) if lake.desc.flat[cell] in b"SF"
                      for action in range(4) for outcome in lake.P[cell][action]])
