"""How each policy in this folder is trained."""

from typing import Any, NamedTuple

import keras

import tfrl


class Recipe(NamedTuple):
    agent: type
    env: str
    steps: int
    settings: dict[str, Any]


_RAW = {"normalize_observations": False}
RECIPES = {
    "cartpole": Recipe(tfrl.PPO, "CartPole-v1", 100_000, {}),
    "reacher": Recipe(tfrl.PPO, "Reacher-v5", 300_000, {"gaussian": tfrl.Gaussian("full")}),
    "recurrent": Recipe(
        tfrl.PPO, "saved_models.tasks:BlindCartPole-v0", 60_000, {"memory": keras.layers.GRUCell(64), "batch_size": 256}
    ),
    "duel": Recipe(tfrl.PPO, "saved_models.tasks:Duel-v0", 100_000, {}),
    "acrobot": Recipe(tfrl.C51, "Acrobot-v1", 200_000, _RAW),
    "pendulum_sac": Recipe(tfrl.SAC, "Pendulum-v1", 20_000, {"network": (128, 128), **_RAW}),
    "pendulum_td3": Recipe(tfrl.TD3, "Pendulum-v1", 20_000, {"network": (128, 128), **_RAW}),
}
PONG, PONG_OPTIONS = "PongNoFrameskip-v4", ["--steps", "500000", "--seed", "101"]
"""Pong is trained by `tfrl train ppo`, which has tuned settings for it."""
