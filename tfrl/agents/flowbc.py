"""Behaviour cloning by flow matching, over chunks of actions."""

from typing import Any, NoReturn

import keras
from keras import ops

from tfrl.agents.supervised import SupervisedAgent
from tfrl.agents.trainable import TrainableAgent
from tfrl.backend import Logs, Tensor
from tfrl.backend.batch import Batch
from tfrl.core import InputError, internal
from tfrl.episodes import Episodes
from tfrl.learners.chunks import ChunkLearner
from tfrl.learners.dataset import DatasetSettings
from tfrl.policies.flow import OPTIONS, FlowPolicy
from tfrl.settings import Setting


def _as_entry(value: Any, name: str) -> str | bool:
    if value is not True and not isinstance(value, str):
        raise InputError(f"{name} is {value!r}, but must be a key of the observation, or True for all of it.")
    return value


@keras.saving.register_keras_serializable("tfrl")
class FlowBC(SupervisedAgent):
    """Imitation by flow matching (Lipman et al. 2023) of chunks of actions (Chi et al. 2023).

    Where demonstrations show several ways, it takes one of them and keeps to it, and BC would take their mean.

    ```python
    agent = tfrl.FlowBC("Pendulum-v1", chunk_size=8, seed=0)
    agent.fit("expert.npz")
    ```

    A minibatch has `observations`, the `past` vectors, chunks of `actions` in the env's units, normal `noise` and
    uniform `times`.
    """

    chunk_size = Setting(16, "How many actions are planned at once.", minimum=1, fixed=True)
    play_steps = Setting(
        None, "How many of them are played before it plans again. None is half.", kind=int, minimum=1, fixed=True
    )
    history_steps = Setting(
        2, "How many observations it sees. Of images and choices it sees the latest.", minimum=1, fixed=True
    )
    flow_steps = Setting(10, "How many passes through the network one chunk takes.", minimum=1, fixed=True)
    relative_to = Setting(
        None,
        "The key of the observation's entry from which actions are planned as offsets. True takes the whole of it.",
        kind=_as_entry,
        fixed=True,
    )
    passes = Setting(6, "How many times each step is learned from in one epoch, each time with new noise.", minimum=1)
    jitter = Setting(
        0.04, "How far learning moves the observed floats at random, as a share of their spread.", minimum=0, fixed=True
    )
    history_dropout = Setting(
        0.25, "The share of steps that are learned as if nothing had moved.", minimum=0, maximum=1, fixed=True
    )
    weight_decay = Setting(0.05, "The weight decay of the default optimizer.", minimum=0, fixed=True)
    network = SupervisedAgent.network.with_default((256, 256, 256, 256))
    activation = SupervisedAgent.activation.with_default("silu")
    learning_rate = SupervisedAgent.learning_rate.with_default(2e-3)
    batch_size = SupervisedAgent.batch_size.with_default(128)
    max_grad_norm = SupervisedAgent.max_grad_norm.with_default(None)
    # The history takes the place of a memory, and the flow that of a Gaussian.
    memory = sequence_length = gaussian = rollout_steps = candidates = key_torsos = None

    policy: FlowPolicy
    gives_log_probs = False

    def build_networks(self) -> None:
        if self.spaces.candidates is not None:
            raise InputError("FlowBC does not work with candidates, which change from step to step. Use BC.")
        self.policy = FlowPolicy(self.spaces, **{key: getattr(self, key) for key in OPTIONS}, **self.policy_options())

    def compute_loss(self, batch: Batch) -> tuple[Tensor, Logs]:
        """The squared error of the velocity, at a random point on the straight path from the noise to the chunk."""
        policy = self.policy
        chunks = policy.to_points(batch.observations, batch.actions)
        points = (1 - batch.times) * batch.noise + batch.times * chunks
        velocities = policy.velocity(policy.conditions(batch.observations, batch.past), points, batch.times)
        return ops.mean(ops.square(velocities - (chunks - batch.noise))), {}

    def train_step(self, batch: Batch) -> Logs:
        """Takes one gradient step for the policy."""
        return self.minimize(lambda: self.compute_loss(batch))

    @internal
    def make_optimizer(self, given: Any) -> Any:
        if given is None:
            return keras.optimizers.Adam(self.learning_rate, weight_decay=self.weight_decay or None)
        return super().make_optimizer(given)

    @internal
    def make_learner(self) -> ChunkLearner:
        policy = self.policy
        return ChunkLearner(
            TrainableAgent(self, lambda: DatasetSettings(self.batch_size, repeats=self.passes)),
            *(policy.chunk_size, policy.history_steps, policy.vectors, policy.noise_size),
            *(self.jitter, self.history_dropout),
            lambda fields: self.engine.run(self._add_statistics, fields),
        )

    def _add_statistics(self, fields: dict[str, Any]) -> tuple[Logs]:
        self.policy.add_statistics(fields["observations"], fields["past"], fields["actions"])
        return ({},)

    @internal
    def as_targets(self, batch: Batch) -> Batch:
        return batch

    @internal
    def usual_split(self, episodes: Episodes) -> float:
        return 0  # The loss does not tell which epoch plays best.

    @internal
    def check_teacher(self) -> NoReturn:
        raise InputError(
            "FlowBC takes no teacher, who labels one step and not a chunk. Learn from tfrl.record(teacher, env)."
        )

    @internal
    def learning(self) -> NoReturn:
        raise InputError("FlowBC has no trainable export. Leave out trainable, and go on with fit on the agent.")
