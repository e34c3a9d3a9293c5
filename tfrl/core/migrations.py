"""How agents behaved in the releases that wrote earlier format versions. Their files go on with that behaviour."""

from typing import Any

AGENT_VERSION = 3

_ADDED: dict[int, dict[str, Any]] = {
    2: {"images": True, "key_torsos": True, "training_mode": False, "final_decay": False},
    3: {"float_images": False},
}
"""The settings that came with each version, with the values that stand for what was done before."""
LAYOUT = "images", "key_torsos", "float_images"
"""Those among them that decide which weights a default agent has."""
ICM_SCALE = 0.01
"""The default `scale` of `ICM` before version 3."""

_UNNORMALIZED = {"normalize_observations": False}
_IN_1: dict[str, dict[str, Any]] = {
    "ppo": {"learning_rate": 3e-4, "gae_lambda": 0.95},
    "a2c": {"learning_rate": 5e-4},
    **dict.fromkeys(["dqn", "c51", "sac", "td3"], _UNNORMALIZED),
}
_IN_1_ELSEWHERE: dict[str, dict[str, Any]] = {"dqn": {"epsilon": "Linear(1, 0.05, 10_000)"}}
_PPO_ON_ATARI = {"batch_size": 64, "passes": 10, "gae_lambda": 0.95, "entropy_weight": 0.0}
_IN_1_ON_ATARI: dict[str, dict[str, Any]] = {"ppo": _PPO_ON_ATARI, "gail": _PPO_ON_ATARI}
_UNSCALED = {"reward_scale": 1.0}
_UP_TO_2: dict[str, dict[str, Any]] = {
    **dict.fromkeys(["dqn", "c51", "sac", "td3", "td7", "valueagent", "continuousagent"], _UNSCALED),
    "privilegedsettings": {"privileged": None},  # Playground's privileged_state went to the policy too.
}
_UP_TO_2_ELSEWHERE = {"c51": {"v_min": -100.0, "v_max": 100.0}}


def absent_settings(version: int) -> dict[str, Any]:
    """Returns the settings that files of this version do not have, with the values that they stand for."""
    return {name: value for since, added in _ADDED.items() if version < since for name, value in added.items()}


def earlier_class_defaults(agent_class: type, version: int, *, atari: bool) -> dict[str, Any]:
    """`earlier_defaults` for a class and all its bases."""
    layers = (earlier_defaults(cls.__name__.lower(), version, atari=atari) for cls in agent_class.__mro__)
    return {name: value for layer in layers for name, value in layer.items()}


def earlier_defaults(algorithm: str, version: int, *, atari: bool) -> dict[str, Any]:
    """Returns those defaults of a version that have changed since, for a class's name in lower case.

    A schedule is spelled as in a settings file.
    """
    found: dict[str, Any] = {}
    if version <= 2:
        found |= _UP_TO_2.get(algorithm, {}) | ({} if atari else _UP_TO_2_ELSEWHERE.get(algorithm, {}))
    if version == 1:
        on_atari = {"normalize_observations": None} | _IN_1_ON_ATARI.get(algorithm, {})
        found |= (on_atari if atari else _IN_1_ELSEWHERE.get(algorithm, {})) | _IN_1.get(algorithm, {})
    return found
