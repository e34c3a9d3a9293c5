"""Reinforcement learning as Keras 3 models: train with `fit`, ship to TF Serving and TFLite.

Names load on first use, so importing the package or its runtime loads neither TensorFlow nor Keras.
"""

import importlib
import os
from typing import TYPE_CHECKING

from tfrl.logs import library_logs_hidden

__version__ = "0.1.0"
__all__ = [
    "A2C",
    "BC",
    "C51",
    "DQN",
    "GAIL",
    "ICM",
    "IMPALA",
    "IQL",
    "PPO",
    "PQN",
    "SAC",
    "TD3",
    "TD7",
    "Agent",
    "Batch",
    "ContinuousAgent",
    "Episodes",
    "ExportError",
    "Gaussian",
    "InputError",
    "OnPolicyAgent",
    "RewardModel",
    "ServingError",
    "Setting",
    "Spaces",
    "ValueAgent",
    "callbacks",
    "envs",
    "estimate",
    "evaluate",
    "from_sb3",
    "load",
    "networks",
    "ops",
    "record",
    "runtime",
    "schedules",
    "verify",
]

# TensorFlow reads this once, as it loads. Set it to 0 to see its native logs.
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

if TYPE_CHECKING:
    from tfrl import callbacks, envs, networks, ops, runtime, schedules
    from tfrl.agents import A2C, BC, C51, DQN, GAIL, IMPALA, IQL, PPO, PQN, SAC, TD3, TD7, from_sb3, load
    from tfrl.distributions import Gaussian
    from tfrl.episodes import Episodes
    from tfrl.errors import ExportError, InputError, ServingError
    from tfrl.estimation import estimate
    from tfrl.evaluation.evaluating import evaluate
    from tfrl.evaluation.recording import record
    from tfrl.evaluation.verifying import verify
    from tfrl.rewards import ICM, RewardModel
    from tfrl.spaces import Spaces
    from tfrl.training import Agent, Batch, ContinuousAgent, OnPolicyAgent, Setting, ValueAgent
else:
    _HOMES = {
        "A2C": "agents",
        "BC": "agents",
        "C51": "agents",
        "DQN": "agents",
        "GAIL": "agents",
        "IMPALA": "agents",
        "IQL": "agents",
        "PPO": "agents",
        "PQN": "agents",
        "SAC": "agents",
        "TD3": "agents",
        "TD7": "agents",
        "from_sb3": "agents",
        "load": "agents",
        "Gaussian": "distributions",
        "Episodes": "episodes",
        "ExportError": "errors",
        "InputError": "errors",
        "ServingError": "errors",
        "estimate": "estimation",
        "evaluate": "evaluation.evaluating",
        "record": "evaluation.recording",
        "verify": "evaluation.verifying",
        "ICM": "rewards",
        "RewardModel": "rewards",
        "Spaces": "spaces",
        "Agent": "training",
        "Batch": "training",
        "ContinuousAgent": "training",
        "OnPolicyAgent": "training",
        "Setting": "training",
        "ValueAgent": "training",
    }

    def __getattr__(name):
        if name not in __all__:
            raise AttributeError(f"module 'tfrl' has no attribute {name!r}")
        try:
            with library_logs_hidden():  # On some processors TensorFlow announces oneDNN, whatever its log level.
                module = importlib.import_module(f"tfrl.{_HOMES.get(name, name)}")
        except ModuleNotFoundError as error:
            raise ModuleNotFoundError(
                f"tfrl.{name} needs {error.name}, which is not installed. Install it, or do this where tfrl has all "
                "its dependencies. A .tflite file needs none of them: open it with tfrl.runtime.load.",
                name=error.name,
            ) from error
        return globals().setdefault(name, getattr(module, name) if name in _HOMES else module)

    def __dir__():
        return [*__all__, "__version__"]
