"""The env that a command line names. Commands import this as they run, since a device has no Gymnasium."""

import argparse
import contextlib
import functools
import sys
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium as gym

import tfrl
from tfrl.cli import wrappers
from tfrl.cli.arguments import load_actor
from tfrl.envs import atari
from tfrl.envs.opening import spaces_of
from tfrl.envs.teams import is_multi_agent
from tfrl.errors import InputError, whole_number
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
        is_team: Whether it is PettingZoo's.
    """

    def __init__(self, options: argparse.Namespace) -> None:
        self._options = options
        self._kwargs, self._others = dict(options.env_kwargs), options.others and load_actor(options.others)
        if options.max_episode_steps is not None:
            self._kwargs["max_episode_steps"] = whole_number("--max-episode-steps", options.max_episode_steps)
        with contextlib.closing(self()) as env:
            self.spaces, self.is_team = spaces_of(env), is_multi_agent(env)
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
            with contextlib.closing(self()) as env:
                self.spaces = spaces_of(env)

    def add_preprocessing_of(self, spaces: Spaces | None) -> None:
        """Makes a game give the frames that a policy or a recording with these spaces had."""
        self.add_defaults(atari.remembered_options(self._options.env, spaces.preprocessing if spaces else None))

    def __call__(self, **defaults: Any) -> Any:
        options = self._options
        env = tfrl.envs.make(options.env, **defaults | self._kwargs)
        for text in options.wrapper:
            env = wrappers.parse(text).around(env)
        if options.agents or options.others or options.identity or is_multi_agent(env):
            env = tfrl.envs.team(env, options.agents, others=self._others, identity=options.identity)
        return tfrl.envs.with_action_mask(env) if options.mask_actions else env

    def for_validation(self) -> "EnvMaker":
        """Returns the maker of the env that scores. It starts from this one's arguments only if its id is the same."""
        options = self._options
        if not (options.validation_env or options.validation_env_kwargs):
            return self
        name, own = options.validation_env or options.env, options.validation_env_kwargs
        changes = {"env": name, "env_kwargs": (self._kwargs if name == options.env else {}) | own}
        changes["max_episode_steps"] = own.get("max_episode_steps", options.max_episode_steps)
        return EnvMaker(argparse.Namespace(**vars(options) | changes))

    def asynchronous(self, count: int) -> Callable[[], Any]:
        """Returns a function that makes a vector env. Its processes are spawned: a fork of TensorFlow may hang."""
        if self.is_team:
            raise InputError("--async cannot run an env with several agents. Leave it out.")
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
