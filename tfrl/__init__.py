"""Reinforcement learning as Keras 3 models: train with `fit`, ship to TF Serving and TFLite.

Names load on first use, so importing the package or its runtime loads neither TensorFlow nor Keras.
"""

import functools
import gc
import importlib
import os
import sys
from types import ModuleType, SimpleNamespace
from typing import TYPE_CHECKING, Any

__version__ = "0.5.0"

ALGORITHMS = "PPO", "A2C", "IMPALA", "DQN", "C51", "PQN", "SAC", "TD3", "TD7", "GAIL", "BC", "FlowBC", "IQL", "Bandit"
"""The names of the algorithms' classes, which the command line and Keras's loader need before they are imported."""
_BASES = "Agent", "ContinuousAgent", "OnPolicyAgent", "ValueAgent", "RewardModel"
_MODULES = {
    **dict.fromkeys([*ALGORITHMS, *_BASES, "Batch", "ICM", "Setting", "from_sb3", "load"], "agents"),
    **dict.fromkeys(["ExportError", "InputError", "ServingError", "Spaces"], "core"),
    **{name: name for name in ("callbacks", "envs", "networks", "ops", "runtime", "schedules")},
    "Episodes": "episodes",
    "Gaussian": "policies.gaussian",
    "check": "evaluation.env_check",
    "estimate": "evaluation.estimator",
    "evaluate": "evaluation.rollouts",
    "record": "evaluation.recording",
    "tune": "tuning.tuner",
    "verify": "evaluation.verifying",
}
"""Each public name, with the module that it is or that has it."""

# TensorFlow reads this once, as it loads. Set it to 0 to see its native logs.
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")


def _load(name: str) -> Any:
    """Imports a public name."""
    if name not in _MODULES:
        raise AttributeError(f"module 'tfrl' has no attribute {name!r}")
    from tfrl.core.library_logs import library_logs_hidden

    collects = gc.isenabled()
    try:
        gc.disable()  # TensorFlow's import makes a million objects and no garbage, and is a fifth faster this way.
        with library_logs_hidden():  # On some processors TensorFlow announces oneDNN, whatever its log level.
            module = importlib.import_module(f"tfrl.{_MODULES[name]}")
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"tfrl.{name} needs {error.name}, which is not installed. Install it, or do this where tfrl has all "
            "its dependencies. A .tflite file needs none of them: open it with tfrl.runtime.load.",
            name=error.name,
        ) from error
    finally:
        if collects:
            gc.enable()
    return globals().setdefault(name, module if _MODULES[name] == name else getattr(module, name))


if TYPE_CHECKING:  # Editors and mypy cannot read the table. A test checks that these imports match it.
    from tfrl import callbacks as callbacks
    from tfrl import envs as envs
    from tfrl import networks as networks
    from tfrl import ops as ops
    from tfrl import runtime as runtime
    from tfrl import schedules as schedules
    from tfrl.completion import *  # noqa: F403
    from tfrl.core import ExportError as ExportError
    from tfrl.core import InputError as InputError
    from tfrl.core import ServingError as ServingError
    from tfrl.core import Spaces as Spaces
    from tfrl.episodes import Episodes as Episodes
    from tfrl.evaluation.env_check import check as check
    from tfrl.evaluation.estimator import estimate as estimate
    from tfrl.evaluation.recording import record as record
    from tfrl.evaluation.rollouts import evaluate as evaluate
    from tfrl.evaluation.verifying import verify as verify
    from tfrl.policies.gaussian import Gaussian as Gaussian
    from tfrl.tuning.tuner import tune as tune
else:
    __all__, __getattr__ = sorted(_MODULES), _load

    def __dir__():
        return [*__all__, "__version__"]


def _register_algorithms(keras: ModuleType) -> None:
    """Lets `keras.saving.load_model` open an agent, for which Keras looks in its registry and imports nothing.

    Each entry imports its algorithm when a file needs it, and the real classes then take the entries' places.
    """

    def from_config(name: str, config: dict[str, Any]) -> Any:
        return _load(name).from_config(config)

    for name in ALGORITHMS:
        entry = SimpleNamespace(from_config=functools.partial(from_config, name))
        keras.saving.get_custom_objects().setdefault(f"tfrl>{name}", entry)


class _KerasImportHook:
    """A finder for `sys.meta_path` that registers the algorithms once the program has imported Keras."""

    def find_spec(self, name: str, *arguments: Any) -> Any:
        if name != "keras":
            return None
        others = (each for each in sys.meta_path[sys.meta_path.index(self) + 1 :] if hasattr(each, "find_spec"))
        spec: Any = next(filter(None, (finder.find_spec(name, *arguments) for finder in others)), None)
        if spec and spec.loader:
            spec.loader.exec_module = functools.partial(self._execute, spec.loader.exec_module)
        return spec

    def _execute(self, execute: Any, module: ModuleType) -> None:
        execute(module)
        if module.__name__ == "keras":  # The loader of a zip file also loads other modules.
            _register_algorithms(module)


if sys.modules.get("keras"):
    _register_algorithms(importlib.import_module("keras"))  # This waits for any thread that is still importing it.
else:
    sys.meta_path.insert(0, _KerasImportHook())
