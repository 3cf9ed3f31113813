"""A row of agents.R in Stable-Baselines3, with the same sizes and amount of work, on one thread.

usage: agents.py cartpole|acrobot|pendulum|frozen_lake ppo|dqn|sac|td3 STEPS
Prints task,algorithm,steps,CPU seconds,mean return of 100 episodes.
"""
import sys
import time

import numpy as np
import torch
from stable_baselines3 import DQN, PPO, SAC, TD3
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.noise import NormalActionNoise
from stable_baselines3.common.vec_env import VecNormalize

TASKS = {"cartpole": "CartPole-v1", "acrobot": "Acrobot-v1", "pendulum": "Pendulum-v1", "frozen_lake": "FrozenLake-v1"}


def new_agent(task: str, algorithm: str) -> BaseAlgorithm:
    env = make_vec_env(TASKS[task], {"ppo": 16, "dqn": 4}.get(algorithm, 1), seed=1)
    shared = dict(policy="MlpPolicy", learning_rate=1e-3, policy_kwargs=dict(net_arch=[64, 64]), device="cpu", seed=1)
    if algorithm == "ppo":
        env = VecNormalize(env, norm_obs=task != "frozen_lake")
        return PPO(env=env, n_steps=64, batch_size=128, n_epochs=4, ent_coef=0.01, gae_lambda=0.93, **shared)
    shared.update(env=env, learning_starts=1000, buffer_size=100_000, train_freq=1)
    if algorithm == "dqn":
        return DQN(batch_size=64, tau=0.01, target_update_interval=4, n_steps=3, **shared)
    if algorithm == "sac":
        return SAC(batch_size=128, tau=0.01, **shared)
    return TD3(batch_size=128, tau=0.02, action_noise=NormalActionNoise(np.zeros(1), np.full(1, 0.2)), **shared)


torch.set_num_threads(1)
agent = new_agent(*sys.argv[1:3])
start = time.process_time()
agent.learn(int(sys.argv[3]))
seconds = time.process_time() - start
if isinstance(agent.env, VecNormalize):
    agent.env.training = False
print(",".join(sys.argv[1:4]) + f",{seconds:.1f},{evaluate_policy(agent, agent.env, 100)[0]:.4g}")
