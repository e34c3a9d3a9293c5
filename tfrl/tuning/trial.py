"""One trial, as its own process runs it: training for a given time, and scoring."""

import contextlib
import dataclasses
import statistics
import time
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import cloudpickle
import gymnasium as gym
from gymnasium.envs.registration import load_env_creator

from tfrl.envs.factory import EnvSource, open_envs
from tfrl.evaluation.rollouts import MOST_ENVS, play
from tfrl.learners.loop import decayed_share
from tfrl.tuning.scoring import Scoring

if TYPE_CHECKING:
    from tfrl.agents import Agent

_ENDLESS = 10**12
_SCORING_SHARE, _FEWEST_EPISODES, _MOST_EPISODES = 0.04, 2, 20
"""A score takes about this share of a trial's time, within these numbers of episodes."""


def registered_envs() -> list[bytes]:
    """Pickles Gymnasium's registry, since a trial's process has not run the code that filled it."""
    specs = []
    for spec in gym.registry.values():
        with contextlib.suppress(Exception):  # If the trial needs this one, it says that the id is unknown.
            if isinstance(spec.entry_point, str) and spec.entry_point.startswith("__main__:"):
                creator: Any = load_env_creator(spec.entry_point)
                spec = dataclasses.replace(spec, entry_point=creator)
            specs.append(cloudpickle.dumps(spec))
    return specs


@dataclasses.dataclass
class Task:
    """What all the trials of a search share. `steps` and `limit` are for `fit`."""

    algorithm: "type[Agent]"
    env: EnvSource
    fixed: Mapping[str, Any]
    steps: int | None
    limit: int | None
    scoring: Scoring
    specs: list[bytes]

    def run(self, started: float, *, settings: Mapping[str, Any], seed: int, seconds: float, bar: float) -> Any:
        """Returns the figures of a `Trial` within `seconds` of `started`. It stops halfway if it is below `bar`."""
        import keras

        for pickled in self.specs:
            with contextlib.suppress(Exception):  # A machine needs only the packages of the env that is tuned.
                spec = cloudpickle.loads(pickled)
                gym.registry[spec.id] = spec
        agent = self.algorithm(self.env, **{**self.fixed, **settings, "seed": seed})
        decays, figures = agent.rate_rules(None).decays(), dict[str, float]()
        begin, end, steps = time.monotonic(), started + seconds, self.steps or _ENDLESS

        def progress() -> float:
            return max((time.monotonic() - begin) / (end - begin) if begin < end else 1, agent.env_steps / steps)

        def before_update(batch: int, logs: Any) -> None:
            if decays and batch:  # The rate falls as it would in a `fit` that knew the number of steps.
                agent.learner.model.rate_share = decayed_share(min(progress(), 1))

        def after_update(batch: int, logs: Any) -> None:
            nonlocal begin, end
            now = time.monotonic()
            begin = begin if batch else now  # The first update holds the compilation.
            if not figures and 0.5 <= progress() < 1:
                figures["halfway_score"] = self._score(agent, seed, seconds)["score"]
                end -= time.monotonic() - now  # The last score will take as long.
            agent.stop_training = progress() >= 1 or figures.get("halfway_score", bar) < bar

        clock = keras.callbacks.LambdaCallback(on_train_batch_begin=before_update, on_train_batch_end=after_update)
        agent.fit(self.env, steps, epochs=1, max_episode_steps=self.limit, callbacks=[clock], verbose=0)
        is_pruned = figures.get("halfway_score", bar) < bar
        return {"steps": agent.env_steps, **figures, **({} if is_pruned else self._score(agent, seed, seconds))}

    def _score(self, agent: "Agent", seed: int, seconds: float) -> dict[str, float]:
        scoring = self.scoring
        count = int(min(max(_SCORING_SHARE * seconds / scoring.episode_seconds, _FEWEST_EPISODES), _MOST_EPISODES))
        envs = min(count, MOST_ENVS)
        with open_envs(self.env, spaces=agent.spaces, default_num_envs=envs, max_episode_steps=scoring.limit) as batch:
            # These seeds are far from the small ones that people evaluate with.
            played = play(agent, batch, count // envs * envs, deterministic=True, seed=2**20 + seed % 2**20 * 100)
        length = statistics.fmean(episode.length for episode in played)
        return {"score": statistics.fmean(map(scoring.score, played)), "episode_length": length}
