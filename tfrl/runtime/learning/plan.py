"""What a trainable file says about its update."""

import json
from typing import Any, NamedTuple, Self

from tfrl.core import InputError, Transitions, check_version
from tfrl.core.nests import by_path
from tfrl.core.noise import NoiseField
from tfrl.learners.dataset import DatasetLearner, DatasetSettings
from tfrl.learners.learner import LearnedOutcomes, Learner, Trainable
from tfrl.learners.replay import Cadence, ReplayLearner, ReplaySettings
from tfrl.learners.rollouts import RolloutLearner, RolloutSettings
from tfrl.replay import Replay

FORMAT_VERSION = 2
UPDATE, OBSERVE, READ, WRITE = "learn_update", "learn_observe", "learn_read", "learn_write"
SAMPLE, TO_SAMPLES, SURPRISE = "learn_sample", "learn_to_samples", "learn_surprise"
MOST_REPLAY_STEPS = 50_000
_FAMILIES: dict[str, tuple[type[Learner], Any]] = {
    "rollouts": (RolloutLearner, RolloutSettings),
    "replay": (ReplayLearner, ReplaySettings),
    "demonstrations": (DatasetLearner, DatasetSettings),
}
_NESTED: dict[str, Any] = {"outcomes": LearnedOutcomes, "cadence": Cadence}


class _SmallReplay(Replay):
    def check_fits(self, first: Transitions | None = None) -> None:
        """Checks nothing, since measuring the free memory would need another package."""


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
        family: Which learner makes the inputs: "rollouts", "replay" or "demonstrations".
        settings: That learner's, as plain data.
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

    def with_learner(self, learner: Learner) -> Self:
        """Returns the plan with an agent's learner in it. Refuses one of a family that a device cannot run."""
        if not (families := [name for name, (kind, _) in _FAMILIES.items() if isinstance(learner, kind)]):
            raise InputError(
                f"{self.algorithm} cannot learn on a device. Export it without trainable, or use SAC or BC."
            )
        given = learner.fixed_settings()._asdict() | {"warms_up_at_random": learner.model.has_blank_policy()}
        settings = {name: value._asdict() if name in _NESTED else value for name, value in given.items()}
        return self._replace(family=families[0], noise=settings.pop("noise", {}), settings=settings)

    def learner_settings(self) -> Any:
        """Returns `settings` and `noise` in the type that the family's learner reads."""
        kind, known = _FAMILIES[self.family][1], self.settings | {"noise": self.noise, "has_fixed_shapes": True}
        values = {name: _NESTED[name](**value) if name in _NESTED else value for name, value in known.items()}
        return kind(**{name: values[name] for name in kind._fields if name in values})

    def learner(self, model: Trainable) -> Learner:
        """Returns a new learner of the family. Any replay buffer starts empty."""
        if self.family != "replay":
            return _FAMILIES[self.family][0](model)
        capacity = min(model.settings.replay_size, MOST_REPLAY_STEPS)
        return ReplayLearner(model, _SmallReplay(model.spaces, capacity, reward_limit=model.reward_limit))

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
