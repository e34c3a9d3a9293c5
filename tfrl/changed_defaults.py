"""Defaults that have changed. A run's files of format version 1 go on with the earlier ones."""

from typing import Any

_UNNORMALIZED = {"normalize_observations": False}
VERSION_1_DEFAULTS: dict[str, dict[str, Any]] = {
    "a2c": {"learning_rate": 5e-4},
    **dict.fromkeys(["dqn", "c51", "sac", "td3"], _UNNORMALIZED),
}
