"""All that the files of earlier releases need. Each function brings what a file holds up to today's format.

A file goes on with the behaviour that it had, so it gets the defaults of its time. tests/stored has files of every
version, and docs/formats.md lists today's.

Two rules stay beside the code that they are a case of: a step without a reward has 0 in an actor's log of version 1
(episodes/log.py), and an int8 export that records no ranges saturates where its scaling ends (runtime/description.py).
"""

import ast
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tfrl.core.outliers import RewardLimit

AGENT_VERSION = 5
"""The format version of agents, weights, backups and settings files, which all change when a default does."""

# Defaults that have changed.

_ADDED: dict[int, dict[str, Any]] = {
    2: {"images": True, "key_torsos": True, "training_mode": False, "final_decay": False},
    3: {"float_images": False},
    4: {"batch_norm": False},
    5: {"embed_ids": False},
}
"""The settings that came with each version, with the values that stand for what was done before."""


class _Change(NamedTuple):
    """The defaults that some classes had up to a version. A bool in `atari` limits them to games, or to other envs."""

    version: int
    classes: tuple[str, ...]
    defaults: dict[str, Any]
    atari: bool | None = None
    memory: bool | None = None
    """A bool likewise limits them to agents with memory, or to those without."""


_ON_POLICY = "ppo", "a2c", "impala", "gail", "onpolicyagent"
_CHANGES = [
    _Change(4, ("sac", "td3", "td7", "continuousagent", *_ON_POLICY), {"fine_tuning": False}),
    _Change(3, ("sac",), {"normalized_critic": False}),
    _Change(3, ("ppo",), {"batch_size": 64, "entropy_weight": 0.0}, atari=False),
    _Change(3, ("ppo",), {"learning_rate": 6e-4, "gae_lambda": 0.98}, atari=False, memory=False),
    _Change(2, ("dqn", "c51", "sac", "td3", "td7", "valueagent", "continuousagent"), {"reward_scale": 1.0}),
    _Change(2, ("c51",), {"v_min": -100.0, "v_max": 100.0}, atari=False),
    _Change(1, ("agent",), {"normalize_observations": None}, atari=True),
    _Change(1, ("dqn", "c51", "sac", "td3"), {"normalize_observations": False}),
    _Change(1, ("dqn",), {"epsilon": "Linear(1.0, 0.05, 10_000)"}, atari=False),
    _Change(1, ("a2c",), {"learning_rate": 5e-4}),
    _Change(1, ("ppo",), {"learning_rate": 3e-4, "gae_lambda": 0.95}),
    _Change(1, ("ppo", "gail"), {"batch_size": 64, "passes": 10, "gae_lambda": 0.95, "entropy_weight": 0.0}, True),
]
"""A later row overrides an earlier one. A schedule is written as in a settings file."""

LAYOUT = "images", "key_torsos", "float_images", "batch_norm", "embed_ids"
"""The added settings that decide which weights a default agent has."""
EARLIER_LAYOUT = 3
"""The version whose networks are tried for a trainable file that does not fit, which does not record that."""
ICM_SCALE = 0.01
"""The default `scale` of `ICM` up to version 2."""


def absent_settings(version: int) -> dict[str, Any]:
    """Returns the settings that files of a version lack, with the values that stand for what they did."""
    return {name: value for since, added in _ADDED.items() if version < since for name, value in added.items()}


def _changed_defaults(names: Collection[str], version: int, atari: bool, memory: bool = False) -> dict[str, Any]:
    """Returns the defaults of a version that have changed since, for the lower-case names of a class and its bases."""
    found: dict[str, Any] = {}
    for change in _CHANGES:
        applies = change.atari in (None, atari) and change.memory in (None, memory)
        if version <= change.version and applies and {"agent", *names} & {*change.classes}:
            found |= change.defaults
    return found


def _changed_class_defaults(cls: type, version: int, atari: bool) -> dict[str, Any]:
    found = _changed_defaults([base.__name__.lower() for base in cls.__mro__], version, atari)
    if version <= 2 and hasattr(cls, "privileged"):  # Playground's privileged_state went to the policy too.
        found["privileged"] = None
    return found


# Agents and their weights.


def agent_defaults(cls: type, version: int) -> dict[str, Any]:
    """Returns the settings that an agent's file of this version stands for, wherever it names no others."""
    return absent_settings(version) | _changed_class_defaults(cls, version, atari=False)


def compile_config(config: Mapping[str, Any]) -> dict[str, Any]:
    """Completes an agent's compile config."""
    return {"undecayed": [], "has_own_rate": True, **config}


def agent_state(saved: Mapping[str, np.ndarray], blank_checksum: Sequence[int]) -> dict[str, np.ndarray]:
    """Completes the arrays that an agent keeps beside its variables. `blank_checksum` is the loading agent's own."""
    absent = {"env_normalizes": False, "reward_limit": RewardLimit().state, "blank_checksum": blank_checksum}
    absent["settings"] = np.frombuffer(b"{}", "uint8")
    return {name: np.array(value) for name, value in absent.items()} | dict(saved)


def layout(earlier: Mapping[str, Any], given: Mapping[str, Any], chosen: Collection[str]) -> dict[str, Any]:
    """Returns those earlier defaults with which an agent may have had other weights than it has today.

    Args:
        earlier: The defaults that a file was written with.
        given: The agent's present settings.
        chosen: The names of those that the user gave.
    """
    names = [
        name
        for name in (*LAYOUT, "privileged", "normalized_critic", "fine_tuning")
        if name in earlier and earlier[name] != given[name]
    ]
    return {name: earlier[name] for name in names if name not in chosen or given[name] is None}


# Layers. Each function takes the store that Keras gives to the layer's `load_own_variables`.

UNUSED = -1.0
"""The count of running statistics that a file was trained without. They then neither change nor clip."""


def moments(store: Any) -> dict[str, np.ndarray]:
    """Returns a running mean, variance and count. Version 1 added an epsilon to the variance wherever it used that."""
    saved = _arrays(store)
    epsilon = saved.pop("epsilon", np.float32(1e-8))
    return saved and saved | {"1": saved["1"] + epsilon}


def normalizer(store: Any, size: int, divisor: float | None) -> Any:
    """Returns a normaliser's store. For weights that were learned without one, it only divides, if that is allowed."""
    if len(store.keys()) or divisor is None:
        return store
    return {"0": np.zeros(size), "1": np.full(size, divisor**2), "2": np.array(UNUSED), "epsilon": np.zeros(())}


def target_copies(store: Any, originals: Sequence[Any], learned: int) -> dict[str, np.ndarray]:
    """Returns a target network's weights. Version 1 has only the `learned` ones, and the statistics are the model's."""
    saved = _arrays(store)
    if len(saved) == learned:
        return {str(index): variable.numpy() for index, variable in enumerate(originals)} | saved
    return saved


def reward_unit(store: Any) -> dict[str, np.ndarray]:
    """Returns the unit and the size of the rewards. Up to version 2 there were none, which zeros stand for."""
    return _arrays(store) or dict.fromkeys("01", np.zeros((), "float32"))


def bonus_scale(store: Any) -> dict[str, np.ndarray]:
    """Returns the count, error and size that scale ICM's bonus. Up to version 2 that scale was fixed."""
    return _arrays(store) or {str(index): np.array(each, "float32") for index, each in enumerate([UNUSED, 0, 1])}


def _arrays(store: Any) -> dict[str, np.ndarray]:
    return {name: np.array(store[name]) for name in store.keys()}  # noqa: SIM118


# Backups.


def backup_manifest(manifest: Mapping[str, Any]) -> dict[str, Any]:
    """Completes a `backup.json`. In version 1, an agent with a replay buffer had no memory and no reward model."""
    identity = dict.fromkeys(["memory", "reward_model", "curiosity"], "None") | manifest["identity"]
    run = {"traits": {}} | manifest["run"]
    return {"earlier_defaults": {}, "priorities": None, **manifest, "identity": identity, "run": run}


def backup_defaults(manifest: Mapping[str, Any], cls: type, chosen: Collection[str], *, atari: bool) -> dict[str, Any]:
    """Returns the earlier defaults that a backup's run began with, for the settings that are not in `chosen`."""
    version, saved = manifest["format_version"], manifest["identity"]
    changed = _changed_class_defaults(cls, version, atari)
    if version == 2 and "learning_rate" in chosen:  # A rate that was given did not decay.
        changed["final_decay"] = False
    earlier = absent_settings(version) | manifest["earlier_defaults"]
    for name, value in changed.items():
        text = f"{value.rpartition(',')[0]})" if isinstance(value, str) else repr(value)  # It has no schedule's steps.
        if saved.get(name, text) == text:
            earlier[name] = value
    return {name: value for name, value in earlier.items() if name not in chosen}


def with_schedules(earlier: Mapping[str, Any], linear: Callable[..., Any]) -> dict[str, Any]:
    """Returns earlier defaults as an agent takes them. The only text among them is a `linear` schedule."""
    return {
        name: linear(*ast.literal_eval(value.removeprefix("Linear"))) if isinstance(value, str) else value
        for name, value in earlier.items()
    }


def replay_arrays(arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Completes the steps in a backup's replay file. In version 1, a gap of 0 marks an episode's first step."""
    return {"firsts": arrays["gaps"] == 0, **arrays}


# Trainable files, and an actor's log.


def trainable_values(values: Sequence[Any], reward_limit: Any, unit_places: Sequence[int]) -> tuple[list[Any], bool]:
    """Returns the variables in a trainable file, and whether they were learned from the rewards as they are.

    Version 1 has no `reward_limit`, and lacks the variables of the reward unit, which belong at these places.
    """
    values, is_version_1 = list(values), reward_limit is None
    for place in unit_places if is_version_1 else ():
        values.insert(place, np.zeros((), "float32"))
    return values, is_version_1


def log_records(unpack: Callable[[np.dtype], np.ndarray], kind: np.dtype) -> tuple[np.ndarray, np.ndarray]:
    """Returns the records of a log of version 1 with today's type, and which of them are whole.

    They had the byte 0xA5 at each end, in place of the number, the revision and the checksum.
    """
    names = [name for name in kind.names or () if name not in ("number", "revision", "checksum")]
    stored = unpack(np.dtype([("opening", "u1"), *((name, kind[name]) for name in names), ("closing", "u1")]))
    records = np.zeros(len(stored), kind)
    records[names], records["number"] = stored[names], np.arange(len(stored))
    return records, (stored["opening"] == 0xA5) & (stored["closing"] == 0xA5)


# A run's settings.toml.

_ICM_WITHOUT_SCALE = re.compile(r"(?is)([\w.]*\bICM)\s*(?:\((?!.*\bscale\s*=)(.*)\))?")


def reading_defaults(version: int) -> dict[str, Any]:
    """Returns the keywords with which a run read its log. Up to version 4, words among observations became numbers."""
    return {"observation_words": {}} if version <= 4 else {}


def run_settings(
    keys: Mapping[str, Any],
    version: int,
    *,
    saved_by: str,
    algorithm: str,
    atari: bool,
    policy: Mapping[str, Any] | None,
) -> dict[str, Any]:
    """Completes the keys of a settings file, which has only those that were not the defaults of its time.

    Args:
        keys: Those that hold for this run.
        version: The file's format version.
        saved_by: The algorithm whose run wrote the file.
        algorithm: The algorithm that now reads it.
        atari: Whether the env is a game.
        policy: The settings that shape the weights of any policy that the run starts from.
    """
    memory = keys.get("memory", (policy or {}).get("memory")) not in (None, "None")
    earlier, changed = absent_settings(version), _changed_defaults([algorithm], version, atari, memory)
    if changed == _changed_defaults([saved_by], version, atari, memory):
        earlier |= changed
    if version <= 2 and "learning_rate" in keys:  # A rate that was given did not decay.
        earlier["final_decay"] = False
    if version <= 2 and (icm := _ICM_WITHOUT_SCALE.fullmatch(str(keys.get("curiosity")).strip())):
        keys = {**keys, "curiosity": f"{icm[1]}(scale={ICM_SCALE}, {icm[2] or ''})"}
    inherited = ("normalize_observations", *LAYOUT, "v_min", "v_max") if policy else ()
    return {name: value for name, value in earlier.items() if name not in inherited} | dict(keys)
