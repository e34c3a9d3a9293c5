"""A Gymnasium vector env, in any autoreset mode, as a batch."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv

from tfrl.core import InputError, Nest, Spaces
from tfrl.envs.atari import for_whole_games
from tfrl.envs.batch import EnvBatch, Step, with_rows

SAME_ENV = "The env function returned the same env twice. Make a new one each time, or give the env."


class VectorEnvs(EnvBatch):
    """A vector env, whose autoreset mode makes no difference to the transitions."""

    def __init__(self, env: VectorEnv, spaces: Spaces, limit: int | None) -> None:
        super().__init__([env], spaces, env.num_envs)
        self._env, inner = env, env.unwrapped
        if limit:
            raise InputError("max_episode_steps cannot be put on a vector env. Give it to gymnasium.make_vec instead.")
        if isinstance(inner, SyncVectorEnv) and len({id(each.unwrapped) for each in inner.envs}) < self.size:
            raise InputError(SAME_ENV)
        self._twin = for_whole_games(env)
        self._mode = _autoreset_mode(env)
        # Without shared memory, a worker resets its env in the step after an end, even if it was reset in between.
        self._always_autoresets = (
            isinstance(inner, AsyncVectorEnv) and not inner.shared_memory and self._mode is AutoresetMode.NEXT_STEP
        )
        self._due: list[int] = []
        """The envs that would spend their next step on a reset."""
        self._were_floats: set[bool] = set()
        if self._mode is AutoresetMode.NEXT_STEP and type(env) in (SyncVectorEnv, AsyncVectorEnv):
            # These two reset chosen envs on request, which saves the idle step. Wrappers and native envs may not.
            self._mode = AutoresetMode.DISABLED

    def release(self) -> None:
        if self._always_autoresets:
            self._let_workers_reset()

    def reset_all(self) -> list[np.ndarray]:
        self.release()
        if self._twin:
            self._env, self._twin = self._twin(), None
        self._real = self.all_real
        return self._leaves(self._env.reset(seed=self.next_seed(0))[0])

    def reset_ended(self, ended: list[int], observations: list[np.ndarray]) -> list[np.ndarray]:
        if self._mode is AutoresetMode.SAME_STEP:
            return self._after_reset
        mask = np.isin(np.arange(self.size), ended)
        if self._mode is AutoresetMode.NEXT_STEP:
            # These envs ignore their next action. It is chosen for an earlier observation, which allows some.
            self._real = (~mask).tolist()
            return with_rows(observations, ended, [array[ended] for array in self._acted_on])
        if self._always_autoresets:
            return with_rows(observations, ended, self.stack(self._let_workers_reset()))
        fresh = self._leaves(self._env.reset(options={"reset_mask": mask})[0])
        return with_rows(observations, ended, [array[ended] for array in fresh])

    def _let_workers_reset(self) -> list[Nest]:
        """Gives the workers that are due their idle step, and no other worker any. Returns their observations."""
        inner: Any = self._env.unwrapped
        due, self._due = self._due, []
        for env in due:
            inner.parent_pipes[env].send(("step", None))
        answers = {env: inner.parent_pipes[env].recv() for env in due}
        inner._raise_if_errors([env not in answers or answers[env][1] for env in range(self.size)])
        return [result[0] for result, _ in answers.values()]

    def step_all(self, actions: Sequence[np.ndarray]) -> Step:
        self._acted_on = self.observations
        observations, rewards, terminations, truncations, self._infos = self._env.step(
            self.env_actions.unflatten(actions)
        )
        real, self._real = self._real, self.all_real
        terminations, truncations = (np.asarray(flag, bool).reshape(-1) for flag in (terminations, truncations))
        if self._always_autoresets:
            self._due = np.flatnonzero(terminations | truncations).tolist()
        leaves = self._leaves(observations)
        if self._mode is AutoresetMode.SAME_STEP and (ended := np.flatnonzero(terminations | truncations).tolist()):
            self._after_reset = leaves
            leaves = with_rows(leaves, ended, self.stack([_info_of(self._infos, env)["final_obs"] for env in ended]))
        numbers = self.scalars("reward", list(np.atleast_1d(rewards)), float)
        return Step(leaves, numbers, terminations.tolist(), truncations.tolist(), self.no_losses, real)

    def info_of(self, env: int) -> dict[str, Any]:
        if not isinstance(self._infos, Mapping | list):
            raise self.malformed(env, "info", self._infos, "a dict, which may be empty")
        info = _info_of(self._infos, env)
        return info.get("final_info", info)

    def info_entries(self, key: str) -> list[Any]:
        if isinstance(self._infos, Mapping) and key not in self._infos and "final_info" not in self._infos:
            return [None] * self.size
        entries = super().info_entries(key)
        if self.cost_rule.is_needed:
            self._were_floats |= {isinstance(each, float | np.floating) for each in entries if each is not None}
        if len(self._were_floats) > 1:
            raise InputError(
                f"info[{key!r}] is a float in some steps and not in others. A vector env gives all its envs' the type "
                "of the first, so after a 0 a cost of 0.8 becomes 0 too. Have the env return float(cost)."
            )
        return entries

    def _leaves(self, observations: Nest) -> list[np.ndarray]:
        return self.copied(self.spaces.observation.flatten(observations), self.size)


def _autoreset_mode(env: VectorEnv) -> AutoresetMode:
    """Returns an env's mode. ALE's envs all write theirs into their base class's metadata, so that is not believed."""
    stated = env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
    is_shared = env.metadata is VectorEnv.metadata
    return AutoresetMode(getattr(env.unwrapped, "autoreset_mode", stated) if is_shared else stated)


def _info_of(infos: Any, env: int) -> dict[str, Any]:
    """Returns one env's share of a vector env's infos: arrays with `_key` flags, or a list from `DictInfoToList`."""
    if isinstance(infos, list):
        return dict(infos[env])
    info = {}
    for key, values in infos.items():
        if f"_{key}" in infos and not infos[f"_{key}"][env]:
            continue
        if isinstance(values, dict):
            info[key] = _info_of(values, env)
        elif getattr(values, "ndim", 0) and len(values) > env:
            info[key] = values[env]
    return info
