"""How agents behaved in the release that wrote format version 1. Its files go on with that behaviour."""

from typing import Any

NEW_SETTINGS = {"images": True, "key_torsos": True, "training_mode": False, "final_decay": False}
"""The settings that its files do not have, with the values that stand for what it did."""

_UNNORMALIZED = {"normalize_observations": False}
_EARLIER: dict[str, dict[str, Any]] = {
    "ppo": {"learning_rate": 3e-4, "gae_lambda": 0.95},
    "a2c": {"learning_rate": 5e-4},
    **dict.fromkeys(["dqn", "c51", "sac", "td3"], _UNNORMALIZED),
}
_EARLIER_ELSEWHERE: dict[str, dict[str, Any]] = {"dqn": {"epsilon": "Linear(1, 0.05, 10_000)"}}
_PPO_ON_ATARI = {"batch_size": 64, "passes": 10, "gae_lambda": 0.95, "entropy_weight": 0.0}
_EARLIER_ON_ATARI: dict[str, dict[str, Any]] = {"ppo": _PPO_ON_ATARI, "gail": _PPO_ON_ATARI}


def earlier_defaults(algorithm: str, *, atari: bool) -> dict[str, Any]:
    """Returns those of its defaults that have changed since, for an algorithm's name in lower case.

    A schedule is spelled as in a settings file.
    """
    on_atari = {"normalize_observations": None} | _EARLIER_ON_ATARI.get(algorithm, {})
    return (on_atari if atari else _EARLIER_ELSEWHERE.get(algorithm, {})) | _EARLIER.get(algorithm, {})
