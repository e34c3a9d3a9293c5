"""Reinforcement learning as Keras 3 models: train with `fit`, ship to TF Serving and TFLite.

Names load on first use, so importing the package or its runtime loads neither TensorFlow nor Keras.
"""

import importlib
import os
from typing import TYPE_CHECKING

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
    from tfrl.agents.agent import Agent
    from tfrl.agents.continuous import ContinuousAgent
    from tfrl.agents.icm import ICM
    from tfrl.agents.on_policy import OnPolicyAgent
    from tfrl.agents.reward_model import RewardModel
    from tfrl.agents.value_based import ValueAgent
    from tfrl.backend.batch import Batch
    from tfrl.core import ExportError, InputError, ServingError, Spaces
    from tfrl.episodes import Episodes
    from tfrl.evaluation.estimator import estimate
    from tfrl.evaluation.recording import record
    from tfrl.evaluation.rollouts import evaluate
    from tfrl.evaluation.verifying import verify
    from tfrl.policies.gaussian import Gaussian
    from tfrl.settings import Setting
else:
    _HOMES = {
        "core": ["ExportError", "InputError", "ServingError", "Spaces"],
        "episodes": ["Episodes"],
        "evaluation.estimator": ["estimate"],
        "evaluation.rollouts": ["evaluate"],
        "evaluation.recording": ["record"],
        "evaluation.verifying": ["verify"],
        "policies.gaussian": ["Gaussian"],
    }
    _PACKAGES = "callbacks", "envs", "networks", "ops", "runtime", "schedules"

    def __getattr__(name):
        if name not in __all__:
            raise AttributeError(f"module 'tfrl' has no attribute {name!r}")
        from tfrl.core.library_logs import library_logs_hidden

        home = next((home for home, names in _HOMES.items() if name in names), name if name in _PACKAGES else "agents")
        try:
            with library_logs_hidden():  # On some processors TensorFlow announces oneDNN, whatever its log level.
                module = importlib.import_module(f"tfrl.{home}")
        except ModuleNotFoundError as error:
            raise ModuleNotFoundError(
                f"tfrl.{name} needs {error.name}, which is not installed. Install it, or do this where tfrl has all "
                "its dependencies. A .tflite file needs none of them: open it with tfrl.runtime.load.",
                name=error.name,
            ) from error
        return globals().setdefault(name, module if name in _PACKAGES else getattr(module, name))

    def __dir__():
        return [*__all__, "__version__"]
