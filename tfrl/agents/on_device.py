"""An agent's side of learning on a device: its update as a trainable file takes it, and what it must do without."""

from typing import TYPE_CHECKING

from tfrl.agents import storage
from tfrl.agents.trainable import TrainableAgent
from tfrl.backend import optimizers
from tfrl.core import InputError
from tfrl.core.outliers import RewardLimit
from tfrl.export.learning import Learning
from tfrl.learners.learner import Learner
from tfrl.runtime.learning.plan import Plan
from tfrl.settings import Settings

if TYPE_CHECKING:
    from tfrl.agents.agent import Agent

_NOT_ON_A_DEVICE = (
    "memory",
    "candidates",
    "curiosity",
    "reward_model",
    "privileged",
    "prioritized",
    "hindsight",
    "checkpoints",
    "desired_kl",
    "cost_limit",
)


def learning(agent: "Agent") -> Learning:
    """Returns the agent's update as a trainable export takes it, or refuses what a device cannot learn with."""
    _check_device_can_learn(agent, agent.setting_values)
    normalized = [encoder.normalized_leaves() for encoder in agent.normalizing_encoders()]
    plan = Plan(type(agent).__name__, agent.seed, agent.env_steps, agent.rate_rules(None).decays(), normalized)
    plan = plan._replace(reward_limit=agent.reward_glitch_limit.state).with_learner(agent.learner)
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
    if model.spaces.observation.has_text:
        raise InputError("A device cannot learn with a Text, which this observation has. Export without trainable.")
    if model.reward_models:
        raise InputError(f"{name} has a reward model, which a device cannot train. {way_out}")
    if model.run_eagerly:
        raise InputError("An update that runs eagerly cannot be exported. Compile the agent without run_eagerly.")
    if not settings.scheduled().get("learning_rate", optimizers.learning_rate_of(model.optimizer)):
        raise InputError(
            "The learning rate is 0 by now, so the device would learn nothing. Save the agent, and export what "
            "tfrl.load(path, learning_rate=...) returns."
        )
