"""Parallelised Q-networks."""

import keras
from keras import ops

from tfrl.agents import shared_settings
from tfrl.agents.agent import Agent
from tfrl.agents.on_policy import RolloutAgent, with_returns
from tfrl.agents.reward_model import copies_for
from tfrl.backend import Logs, Tensor
from tfrl.backend.batch import Batch
from tfrl.core import Nest, internal
from tfrl.networks.normalizers import RewardScaler
from tfrl.ops import chosen
from tfrl.policies import ValuePolicy
from tfrl.policies.value_policy import check_discrete
from tfrl.schedules import Linear
from tfrl.settings import Setting


@keras.saving.register_keras_serializable("tfrl")
class PQN(RolloutAgent):
    """Q(λ) on parallel envs, kept stable by layer normalisation (Gallici et al. 2025, arXiv:2407.04811).

    It has no replay buffer and no target network. It learns from each rollout for a few passes, as PPO does.

    ```python
    agent = tfrl.PQN("CartPole-v1", seed=0)
    agent.fit("CartPole-v1", steps=300_000)
    ```
    """

    policy: ValuePolicy

    learning_rate = Agent.learning_rate.with_default(3e-4, atari=2.5e-4)
    max_grad_norm = Agent.max_grad_norm.with_default(10.0)
    batch_size = Agent.batch_size.with_default(128)
    activation = Agent.activation.with_default("relu")
    layer_norm = Agent.layer_norm.with_default(True)
    passes = RolloutAgent.passes.with_default(4, atari=2)
    epsilon = shared_settings.epsilon.with_default(Linear(1, 0.2, 50_000), atari=Linear(1, 0.001, 250_000))
    dueling = shared_settings.dueling
    q_lambda = Setting(
        0.95, "Trades the targets' bias (0) against their variance (1).", minimum=0, maximum=1, atari=0.65
    )

    needs_own_samples = False

    def build_networks(self) -> None:
        check_discrete(self.spaces, type(self).__name__)
        options = {"outputs": 1, "support": None, "dueling": self.dueling, "epsilon": self.epsilon}
        self.policy = ValuePolicy(self.spaces, **options, **self.policy_options())
        self.reward_scaler = RewardScaler() if self.normalize_rewards else None
        self.reward_models = copies_for(self.policy, self.reward_model, self.curiosity)

    def prepare(self, rollout: Batch) -> Batch:
        """Adds the `returns` G[t] = r[t] + γ (λ G[t+1] + (1 − λ) max Q(s[t+1], ·)), and the best actions' `values`.

        That is GAE on the best actions' values. Only an episode's end cuts the trace, and exploration does not.
        """
        batch, best_values = rollout.flatten(), self.policy.best_values
        values = best_values(batch.observations, batch.state)
        return with_returns(rollout, values, best_values, gamma=self.gamma, decay=self.q_lambda)

    def compute_loss(self, batch: Batch) -> tuple[Tensor, Logs]:
        """Half the squared error of Q(s, a) against those returns."""
        values = chosen(self.policy.q_values(batch.observations, batch.state), batch.actions)
        errors = values - batch.returns
        return ops.mean(ops.square(errors)) / 2, {"q_value": values, "td_error": ops.abs(errors)}

    def train_step(self, batch: Batch) -> Logs:
        """Takes one gradient step. There is no target network to move."""
        return self.minimize(lambda: self.compute_loss(batch))

    @internal
    def state_values(self, observations: Nest, state: Tensor | None) -> Tensor:
        scale = 1.0 if self.reward_scaler is None else self.reward_scaler.scale
        return self.policy.best_values(observations, state) * scale

    @internal
    def follow_settings(self) -> None:
        self.policy.set_exploration(self.epsilon)

    @internal
    def review_logs(self, logs: dict[str, float]) -> dict[str, float]:
        return {**logs, "epsilon": self.policy.epsilon}
