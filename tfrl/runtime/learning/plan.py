"""What a trainable file says about its update."""

import json
from typing import Any, NamedTuple, Self

from tfrl.core import check_version
from tfrl.core.nests import by_path
from tfrl.core.noise import NoiseField

FORMAT_VERSION = 2
PLAN, SHIPPED, ENV_STEPS = b"tfrl_learner", b"tfrl_shipped", b"tfrl_env_steps"
"""The entries of the file's metadata."""
UPDATE, OBSERVE, READ, WRITE = "learn_update", "learn_observe", "learn_read", "learn_write"
SAMPLE, TO_SAMPLES, SURPRISE = "learn_sample", "learn_to_samples", "learn_surprise"


class Variable(NamedTuple):
    name: str
    shape: list[int]
    dtype: str
    buffer: int
    """The flatbuffer's buffer from which it gets its value when the file is opened."""


class Plan(NamedTuple):
    """All that the host's half of an update depends on.

    Attributes:
        algorithm: The agent's class.
        seed: The agent's, from which shuffles and noise are drawn unless the actor has its own.
        env_steps: The agent's, when it was exported.
        decays: Whether `fit` ends on a falling learning rate.
        normalized: For each normaliser, the indices of the observation's leaves that it has statistics of.
        family: Which feed makes the inputs: "rollouts", "replay" or "demonstrations".
        settings: That feed's.
        noise: The further inputs that are drawn for each step, as a nest of `NoiseField`.
        inputs: For each signature, the paths of its inputs among the nests that it is called with.
        logs: The names of the figures in the update's first output.
        variables: The agent's weights, then its optimizer's.
        reward_limit: The state of the agent's `RewardLimit`. A file of version 1 has none.
    """

    algorithm: str
    seed: int
    env_steps: int
    decays: bool
    normalized: list[list[int]]
    family: str = ""
    settings: Any = None
    noise: Any = ()
    inputs: Any = None
    logs: tuple[str, ...] = ()
    variables: tuple[Variable, ...] = ()
    reward_limit: list[float] | None = None

    def dumps(self) -> bytes:
        noise = {path: (field.shape, field.deviation) for path, field in by_path(self.noise)}
        data = {"format_version": FORMAT_VERSION, **self._asdict(), "noise": noise}
        return json.dumps(data).encode()

    @classmethod
    def loads(cls, text: bytes, source: str) -> Self:
        data = json.loads(text)
        check_version(f"The update in {source}", data.pop("format_version"), FORMAT_VERSION)
        noise = {path: NoiseField(tuple(shape), deviation) for path, (shape, deviation) in data["noise"].items()}
        return cls(**data | {"noise": noise, "variables": tuple(Variable(*each) for each in data["variables"])})
