"""The env that a command line names. Commands import this as they run, since a device has no Gymnasium."""

import argparse
import functools
import sys
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium as gym

import tfrl
from tfrl.envs import atari
from tfrl.envs.opening import spaces_of
from tfrl.errors import whole_number
from tfrl.spaces import Spaces

SCORING_LIMIT = 5000
_FAMILIES = {
    "gymnasium.envs.classic_control": "classic",
    "gymnasium.envs.box2d": "box2d",
    "gymnasium.envs.mujoco": "mujoco",
}


class EnvMaker:
    """Makes the env that the options name. An unknown id fails here, before TensorFlow has taken its time to load.

    Attributes:
        spaces: Those of the env as it is made now.
        family: The name of its tuned settings, or None.
    """

    def __init__(self, options: argparse.Namespace) -> None:
        self._options = options
        self._kwargs = dict(options.env_kwargs)
        if options.max_episode_steps is not None:
            self._kwargs["max_episode_steps"] = whole_number("--max-episode-steps", options.max_episode_steps)
        with self() as env:
            self.spaces = spaces_of(env)
            package = type(env.unwrapped).__module__.rpartition(".")[0]
            is_game = atari.is_game(options.env)
            shows_frames = is_game and self.spaces.observation.leaves[0].image_axes
            self.family = "atari" if shows_frames else _FAMILIES.get(package)
            # ALE has its own limit, and so have the envs of other libraries, which have no spec.
            self._ends = env.spec is None or env.spec.max_episode_steps is not None or is_game

    def add_defaults(self, defaults: Mapping[str, Any]) -> None:
        """Makes the env with these keywords from now on, where it has no others of the same names yet."""
        if defaults.keys() - self._kwargs.keys():
            self._kwargs = {**defaults, **self._kwargs}
            with self() as env:
                self.spaces = spaces_of(env)

    def add_preprocessing_of(self, spaces: Spaces | None) -> None:
        """Makes a game give the frames that a policy or a recording with these spaces had."""
        self.add_defaults(atari.remembered_options(self._options.env, spaces.preprocessing if spaces else None))

    def __call__(self, **defaults: Any) -> Any:
        env = tfrl.envs.make(self._options.env, **defaults | self._kwargs)
        return tfrl.envs.with_action_mask(env) if self._options.mask_actions else env

    def asynchronous(self, count: int) -> Callable[[], Any]:
        """Returns a function that makes a vector env. Its processes are spawned: a fork of TensorFlow may hang."""
        makers = [self] * count
        return functools.partial(gym.vector.AsyncVectorEnv, makers, context="spawn")

    def for_actor(self, actor: Any, *, whole_episodes: bool, **defaults: Any) -> Callable[[], Any]:
        """Returns a function that makes the env with the actor's preprocessing.

        A greedy policy may go round in circles, so where whole episodes are wanted the env gets a time limit.
        """
        defaults |= atari.remembered_options(self._options.env, actor.spaces.preprocessing)
        if whole_episodes and not self._ends:
            note = f"{self._options.env} registers no time limit, so scoring cuts episodes at {SCORING_LIMIT:,} steps."
            print(f"tfrl: {note} --max-episode-steps sets another.", file=sys.stderr)
            defaults["max_episode_steps"] = SCORING_LIMIT
        return functools.partial(self, **defaults)
