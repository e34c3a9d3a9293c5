"""Atari games in ALE's own vector env, which steps them on all cores and gives the same frames as the wrappers."""

import importlib
from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from tfrl.envs.atari import FRAME_LIMIT, STANDARD, frame_limit, preprocessing_of, recipe_of
from tfrl.envs.batch import EnvBatch, Step
from tfrl.envs.reading import read_spaces
from tfrl.envs.stalling import StallGuard

_FREE = {"frame_skip", "screen_size", "stack_size", "noop_max", "full_action_space"}
"""The keywords of the preprocessing that may have any value. The others must have their defaults."""
_OF_THE_GAME = {"game", "repeat_action_probability", "full_action_space", FRAME_LIMIT}


def can_run_natively(envs: Sequence[Any]) -> bool:
    """Whether these are several equal games, just as `tfrl.envs.make` returned them, with options that ALE has too."""
    recipe = recipe_of(envs[0])
    if len(envs) < 2 or recipe is None or any(recipe_of(env) != recipe for env in envs):
        return False
    options = (preprocessing_of(envs[0]) or {})["atari"]
    is_plain = all(name in _FREE or STANDARD.get(name) == value for name, value in options.items())
    of_game = envs[0].unwrapped.spec.kwargs.keys() - {"frameskip", "obs_type"}
    return is_plain and options["stack_size"] is not None and of_game <= _OF_THE_GAME


class NativeGames(EnvBatch):
    """Stands for envs that `can_run_natively`. It stacks the frames itself, since ALE pads a new stack with zeros."""

    def __init__(self, envs: Sequence[gym.Env], limit: int | None) -> None:
        first: Any = envs[0]
        super().__init__(read_spaces(first), len(envs), first)
        preprocessing: Any = self.spaces.preprocessing
        options, given = preprocessing["atari"], first.unwrapped.spec.kwargs
        self._games = importlib.import_module("ale_py.vector_env").AtariVectorEnv(
            num_envs=self.size,
            img_width=options["screen_size"][0],
            img_height=options["screen_size"][1],
            frameskip=options["frame_skip"],
            noop_max=options["noop_max"],
            stack_num=1,
            reward_clipping=False,
            use_fire_reset=False,
            **{name: given[name] for name in given.keys() & _OF_THE_GAME}
            | {FRAME_LIMIT: frame_limit(given.get(FRAME_LIMIT))},
        )
        self._depth = options["stack_size"]
        self._limit = min(filter(None, [limit, (recipe_of(first) or {}).get("max_episode_steps")]), default=np.inf)
        self._guards = [StallGuard(first.unwrapped.get_action_meanings(), options["frame_skip"]) for _ in envs]
        self._ages = np.zeros(self.size, int)

    def reset_all(self, seed: int | None, seed_every_episode: bool) -> list[np.ndarray]:
        frames, infos = self._games.reset(seed=seed)
        self._begin(range(self.size), infos)
        return [frames.repeat(self._depth, axis=1)]

    def reset_ended(self, ended: list[int], observations: list[np.ndarray]) -> list[np.ndarray]:
        frames, infos = self._games.reset(options={"reset_mask": np.isin(np.arange(self.size), ended)})
        self._begin(ended, infos)
        stacks = observations[0].copy()
        stacks[ended] = frames[ended]
        return [stacks]

    def step_all(self, actions: Sequence[np.ndarray]) -> Step:
        taken = np.array(list(map(StallGuard.action, self._guards, actions[0].tolist())))
        frames, rewards, terminations, truncations, self._infos = self._games.step(taken)
        rewards = rewards.astype(float).tolist()
        stalled = list(map(StallGuard.has_stalled, self._guards, rewards, self._infos["lives"].tolist()))
        self._ages += 1
        truncations = truncations | stalled | (self._ages >= self._limit)
        stacks = np.concatenate([self.observations[0][:, 1:], frames], axis=1)
        return Step([stacks], rewards, terminations.tolist(), truncations.tolist(), self.no_losses, self.all_real)

    def info_of(self, env: int) -> dict[str, Any]:
        return {name: int(self._infos[name][env]) for name in ("lives", "episode_frame_number", "frame_number")}

    def _begin(self, envs: Sequence[int], infos: dict[str, np.ndarray]) -> None:
        for env in envs:
            self._guards[env].begin_life(int(infos["lives"][env]))
            self._ages[env] = 0
