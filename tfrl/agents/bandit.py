"""A contextual bandit."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from tfrl.agents.agent import Agent
from tfrl.agents.episode_agent import EpisodeAgent
from tfrl.agents.trainable import TrainableAgent
from tfrl.backend import Logs, Tensor
from tfrl.backend.batch import Batch
from tfrl.core import InputError, Nest, internal
from tfrl.episodes import Episodes
from tfrl.episodes.episodes import is_episode_source
from tfrl.learners.bandit import FEW_DECISIONS, BanditArrays, BanditLearner, BanditSettings
from tfrl.ops import chosen
from tfrl.policies.score_policy import ScorePolicy
from tfrl.policies.value_policy import check_discrete
from tfrl.replay import Replay
from tfrl.settings import Setting

_HELD_OUT, _FEWEST_TO_HOLD_OUT = 0.1, 20
_TEST_BATCH = 1024
_PENALTY, _TABLE_PENALTY = 2.0, 60.0
"""The precision of the prior on a weight, and on an entry of an embedding, which has few decisions to go by."""
_LEAST_GAIN, _PATIENT_MINIBATCHES, _MOST_PATIENT_EPOCHS = 1e-3, 200, 20


@keras.saving.register_keras_serializable("tfrl")
class Bandit(EpisodeAgent):
    """Learns the reward of each choice in one-step decisions, and explores by SquareCB (Foster and Rakhlin 2020).

    It learns from a log with `fit(episodes)`, in an env with `fit(env, steps)`, and from new decisions with `update`.

    ```python
    log = tfrl.Episodes([[0.0], [1.0]] * 8, actions=[0, 1, 1, 0] * 4, rewards=[1, 1, 0, 0] * 4, terminations=[1] * 16)
    agent = tfrl.Bandit(log, seed=0)
    agent.fit(log)
    ```
    """

    policy: ScorePolicy
    learner: BanditLearner

    gamma = memory = sequence_length = gaussian = privileged = None  # One decision has no past and no future.
    learning_rate = Agent.learning_rate.with_default(3e-3)
    activation = Agent.activation.with_default("relu")
    max_grad_norm = Agent.max_grad_norm.with_default(None)
    key_torsos = Agent.key_torsos.with_default(False)
    batch_size = Setting(
        None, "The decisions in a minibatch. None is 64, or up to 4,096 for a long log.", kind=int, minimum=1
    )
    exploration = Setting(1.0, "Multiplies how often a choice with a lower score is tried.", above=0, schedule=True)
    regularization = Setting(
        1.0, "The weight of a penalty on large weights, which fades with more decisions and less noise.", minimum=0
    )
    replay_size = Setting(100_000, "Online, how many of the latest decisions are kept.", minimum=1)
    updates_per_step = Setting(1.0, "Online, the gradient steps for each decision.", above=0)

    gives_scores = takes_one_step = True

    def build_networks(self) -> None:
        advice = "If a table's actions are a few numbers, such as prices, list them in action_words. Otherwise use IQL."
        check_discrete(self.spaces, type(self).__name__, advice)
        self.policy = ScorePolicy(self.spaces, exploration=self.exploration, **self.policy_options())

    def compute_loss(self, batch: Batch) -> tuple[Tensor, Logs]:
        """The squared error of the taken choice's score. The batch's rewards are standardised, as the scores are."""
        errors = chosen(self.policy.standard_scores(batch.observations), batch.actions) - batch.rewards
        return ops.mean(ops.square(errors)), {}

    def train_step(self, batch: Batch) -> Logs:
        """Takes one gradient step, under a Gaussian prior on the weights, which counts for more with more noise."""

        def loss() -> tuple[Tensor, Logs]:
            error, logs = self.compute_loss(batch)
            head, kernels = self.policy.scorer, [each for each in self.trainable_variables if len(each.shape) > 1]
            size = sum(
                ops.sum(ops.square(each)) * (_TABLE_PENALTY if each.name == "table" else _PENALTY) for each in kernels
            )
            return error + self.regularization * head.error * size / head.rewards.count, logs | {"error": error}

        return self.minimize(loss)

    def fit(self, *arguments: Any, **options: Any) -> keras.callbacks.History:
        """Trains on a log as `fit(episodes)`, with BC's keywords, or in an env as `fit(env, steps)`, with PPO's.

        On a log it holds out a random tenth, unless you give `validation_split` or `validation_data`. It stops when
        `val_loss` no longer falls, and keeps the best weights. With an `EarlyStopping` callback, yours decides.
        """
        if "env" in options or (arguments and not is_episode_source(arguments[0])):
            return Agent.fit(self, *arguments, **options)
        callbacks: Sequence[Any] = keras.tree.flatten(options.get("callbacks") or [])
        if not any(isinstance(each, keras.callbacks.EarlyStopping) for each in callbacks):
            options["callbacks"] = [*callbacks, _StopAtBest()]
        return super().fit(*arguments, **options)

    def update(self, episodes: Any) -> dict[str, float]:
        """Learns from decisions that are new to it, and from the earlier ones in `replay`. Returns the logs."""
        return super().update(episodes)

    @property
    def replay(self) -> Replay:
        """The latest decisions of `fit(env)` and `update`, with the taken one of any candidates. It is not saved."""
        return self.learner.replay

    @internal
    def make_learner(self) -> BanditLearner:
        model = TrainableAgent(self, lambda: BanditSettings(self.batch_size, self.updates_per_step))
        return BanditLearner(
            model, self.replay_size, self._adapt, lambda: float(self.policy.scorer.rewards.count.numpy())
        )

    def _adapt(self, uses: np.ndarray, mean: float, variance: float) -> None:
        """A later log keeps the unit of the scores. It may hold the earlier decisions too, so counts do not add up."""
        head = self.policy.scorer
        if head.rewards.count.numpy() < FEW_DECISIONS or not head.rewards.variance.numpy():
            head.rewards.mean.assign(np.float32(mean))
            head.rewards.variance.assign(np.float32(variance))
        head.uses.assign(uses := np.maximum(uses, head.uses.numpy(), dtype="float32"))
        head.rewards.count.assign(uses.sum())

    @internal
    def train_on_arrays(self, arrays: BanditArrays) -> tuple[Logs]:
        head = self.policy.scorer
        if (news := arrays.news) is not None:
            head.rewards.update(*ops.unstack(news.moments))
            head.uses.assign_add(news.uses)
            head.error.assign_add(news.share * (self.compute_loss(self._batch(news.fields))[0] - head.error))
        logs, first = self._over_minibatches(self.train_step, arrays), self._batch(arrays.fields).take(0)
        head.note_features(self.policy.features(first.observations), first.actions)
        return logs

    def _test_on_arrays(self, arrays: BanditArrays) -> tuple[Logs]:
        return self._over_minibatches(self.test_step, arrays)

    def _over_minibatches(self, step: Callable[[Batch], Logs], arrays: BanditArrays) -> tuple[Logs]:
        batches = self._batch(arrays.fields)
        return (self.engine.repeat(lambda i: step(batches.take(i)), arrays.minibatches, batches.rewards.shape[0])[0],)

    def _batch(self, fields: dict[str, Any]) -> Batch:
        head, batches = self.policy.scorer, Batch(**fields)
        rewards = (batches.rewards - head.rewards.mean) / head.deviation
        return batches.replace(actions=ops.reshape(head.to_sample(batches.actions), rewards.shape), rewards=rewards)

    @internal
    def usual_split(self, episodes: Episodes) -> float:
        return _HELD_OUT * (len(episodes) >= _FEWEST_TO_HOLD_OUT)

    @internal
    def split(self, episodes: Episodes, share: float | None) -> tuple[Episodes, Episodes | None]:
        """Holds out decisions at random, since the last ones of a log have the newest users and items."""
        share = self.usual_split(episodes) if share is None else share
        if not share:
            return episodes, None
        is_held = np.random.default_rng(0).permutation(len(episodes)) < max(1, round(share * len(episodes)))
        if is_held.all():
            raise InputError(f"validation_split is {share}, which leaves no decision to learn from. Hold out less.")
        return episodes.decisions(~is_held), episodes.decisions(is_held)

    @internal
    def held_out_scorer(self, held_out: Episodes, horizon: int | None) -> Callable[[], dict[str, float]]:
        data, test = self.learner.decisions_in(held_out), functools.partial(self.engine.run, self._test_on_arrays)
        size = math.ceil(len(held_out) / math.ceil(len(held_out) / _TEST_BATCH))

        def score() -> dict[str, float]:
            logs = self.learner.one_pass(data, size, test, None)
            self.policy.scorer.error.assign(np.float32(logs["loss"]))
            return logs

        return score

    @internal
    def state_values(self, observations: Nest, state: Tensor | None) -> Tensor:
        scores, legal = self.policy.expected_rewards(observations), self.policy.legal(observations)
        return ops.max(scores if legal is None else ops.where(legal, scores, -np.inf), axis=-1)

    @internal
    def follow_settings(self) -> None:
        self.policy.set_exploration(self.exploration)

    @internal
    def learning(self) -> Any:
        raise InputError("A device cannot train a Bandit. Export without trainable, and log its decisions there.")


class _StopAtBest(keras.callbacks.Callback):
    """Goes back to the best weights and lowers the learning rate when `val_loss` stalls, and the third time stops.

    Its attributes have the names of Keras's callbacks, which a backup keeps.
    """

    def on_train_begin(self, logs: Any = None) -> None:
        self.best, self.wait, self.cooldown_counter, self.best_weights = math.inf, 0, 0, None

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self.model.learner.rate_factor = 0.3**self.cooldown_counter

    def on_epoch_end(self, epoch: int, logs: dict[str, float]) -> None:
        if (loss := logs.get("val_loss")) is None:
            return
        self.wait = 0 if loss < self.best * (1 - _LEAST_GAIN) else self.wait + 1
        if loss < self.best:
            self.best, self.best_weights = loss, self.model.get_weights()
        if self.wait >= min(
            _MOST_PATIENT_EPOCHS, 1 + math.ceil(_PATIENT_MINIBATCHES / self.model.learner.minibatches_a_pass)
        ):
            self.wait, self.cooldown_counter = 0, self.cooldown_counter + 1
            self.on_train_end()
            self.model.stop_training |= self.cooldown_counter == 3

    def on_train_end(self, logs: Any = None) -> None:
        if self.best_weights:
            self.model.set_weights(self.best_weights)
