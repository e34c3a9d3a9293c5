"""An agent's side of learning on a device: what it must do without, and taking back what the device has learned."""

from pathlib import Path
from typing import TYPE_CHECKING

import keras
import numpy as np

from tfrl.agents import storage
from tfrl.agents.trainable import TrainableAgent
from tfrl.backend import optimizers
from tfrl.core import InputError
from tfrl.core.outliers import RewardLimit
from tfrl.export.learning import Learning, learned_variables
from tfrl.learners.learner import Learner
from tfrl.runtime.learning.file import TrainableFile
from tfrl.runtime.learning.plan import Plan
from tfrl.runtime.litert import TFLiteActor
from tfrl.settings import Settings

if TYPE_CHECKING:
    from tfrl.agents.agent import Agent

_LEAST_AGREEMENT = 0.95
"""Rounding may break a tie the other way."""
_NOT_ON_A_DEVICE = (
    "memory",
    "curiosity",
    "reward_model",
    "privileged",
    "prioritized",
    "hindsight",
    "checkpoints",
    "desired_kl",
)


def learning(agent: "Agent") -> Learning:
    """Returns the agent's update as a trainable export takes it, or refuses what a device cannot learn with."""
    _check_device_can_learn(agent, agent.setting_values)
    normalized = [encoder.normalized_leaves() for encoder in agent.normalizing_encoders()]
    plan = Plan(type(agent).__name__, agent.seed, agent.env_steps, agent.rate_rules(None).decays(), normalized)
    plan = plan._replace(reward_limit=agent.reward_limit.state).with_learner(agent.learner)
    if not agent.env_steps:
        agent.reset_targets()

    def new_learner() -> Learner:
        model = TrainableAgent(agent, plan.learner_settings)
        model.reward_limit = RewardLimit(plan.reward_limit)
        return plan.learner(model)

    parts = agent.train_on_arrays, agent.add_moments, agent.observation_sample, storage.custom_objects(agent)
    return Learning(agent, agent.policy, agent.engine, plan, new_learner, *parts)


def _check_device_can_learn(model: "Agent", settings: Settings) -> None:
    name, way_out = type(model).__name__, "Export without trainable, or start an agent without it from this policy."
    for setting in filter(settings.given.get, _NOT_ON_A_DEVICE):
        raise InputError(f"A device cannot learn with {setting}, which this {name} has. {way_out}")
    if model.reward_models:
        raise InputError(f"{name} has a reward model, which a device cannot train. {way_out}")
    if model.run_eagerly:
        raise InputError("An update that runs eagerly cannot be exported. Compile the agent without run_eagerly.")
    if not settings.scheduled().get("learning_rate", optimizers.learning_rate_of(model.optimizer)):
        raise InputError(
            "The learning rate is 0 by now, so the device would learn nothing. Save the agent, and export what "
            "tfrl.load(path, learning_rate=...) returns."
        )


def load_learned(model: keras.Model, path: Path) -> bool:
    """Assigns the variables and the step count in a trainable file. Returns whether it is older than `RewardUnit`."""
    actor = TFLiteActor(content := path.read_bytes(), str(path))  # This refuses a damaged file.
    file, variables = TrainableFile(content, str(path)), learned_variables(model)
    values, is_older = file.values(), file.plan.reward_limit is None
    if is_older and (unit := getattr(model, "reward_unit", None)):
        unit.forget()
        variables = [each for each in variables if not any(each is own for own in unit.weights)]
    if file.plan.algorithm != type(model).__name__ or [each.shape for each in values] != [
        each.shape for each in variables
    ]:
        raise InputError(
            f"{path} was exported from a {file.plan.algorithm} with other weights or another optimizer than this "
            f"{type(model).__name__}'s. Load it into the agent that it came from, or one with the same settings."
        )
    for variable, value in zip(variables, values, strict=True):
        variable.assign(value)
    observations = model.observation_sample.get()
    ours, theirs = (keras.tree.flatten(each.act_batch(observations)[0]) for each in (model, actor))
    for first, second in zip(ours, theirs, strict=True):
        if np.isclose(first * 1.0, second * 1.0, rtol=0, atol=1e-3 * abs(second * 1.0).max()).mean() < _LEAST_AGREEMENT:
            raise InputError(
                f"The weights in {path} fit this agent's shapes, but it would not act as the file does. Load them into "
                "the agent that the file came from, or one with the same activation and other settings."
            )
    model.set_env_steps(file.state().env_steps)
    return is_older
