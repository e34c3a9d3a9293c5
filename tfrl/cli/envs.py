"""The env that a command line names. Commands import this as they run, since a device has no Gymnasium."""

import argparse
import contextlib
import copy
import functools
import importlib
import sys
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium as gym

import tfrl
from tfrl.cli import env_options, literals
from tfrl.cli.arguments import load_actor
from tfrl.core import InputError, Spaces, suggest, whole_number
from tfrl.envs import atari
from tfrl.envs.factory import processes, spaces_of
from tfrl.envs.teams import is_multi_agent

SCORING_LIMIT = 5000
_FAMILIES = {
    "gymnasium.envs.classic_control": "classic",
    "gymnasium.envs.box2d": "box2d",
    "gymnasium.envs.mujoco": "mujoco",
}


class EnvMaker:
    """Makes the env that the options name. An unknown id fails here, before TensorFlow has taken its time to load."""

    def __init__(self, options: argparse.Namespace) -> None:
        self._options = copy.copy(options)
        self._kwargs, self._others = dict(options.env_kwargs), options.others and load_actor(options.others)
        self._for_playing: dict[str, Any] = {}
        if options.max_episode_steps is not None:
            self._kwargs["max_episode_steps"] = whole_number("--max-episode-steps", options.max_episode_steps)
        if not (atari.is_game(options.env) or ":" in options.env or options.env in gym.registry):
            self._made().close()

    @property
    def tfrl_env_options(self) -> dict[str, Any]:
        """The options that `open_envs` puts into the spaces, and so into an agent's files."""
        return env_options.to_store(self._options.env, self._kwargs, self._options)

    @property
    def spaces(self) -> Spaces:
        return spaces_of(self)

    @property
    def is_team(self) -> bool:
        with contextlib.closing(self._made()) as env:
            return is_multi_agent(env)

    @functools.cached_property
    def family(self) -> str | None:
        """The section of the tuned settings that the env belongs to, if any."""
        if atari.is_game(self._options.env):
            return "atari" if self.spaces.observation.leaves[0].image_axes else None
        with contextlib.closing(self._made()) as env:
            return _FAMILIES.get(type(env.unwrapped).__module__.rpartition(".")[0])

    def add_defaults(self, defaults: Mapping[str, Any]) -> None:
        """Makes the env with these keywords from now on, where it has no others of the same names yet."""
        self._kwargs = {**defaults, **self._kwargs}

    def recall(self, earlier: Any) -> None:
        """Adds the `env_options` of a policy, a recording or a run to those that were typed."""
        options = self._options
        if not earlier or options.forget_env_options:
            return
        found = env_options.lacking(earlier, options.env, self._kwargs, options)
        if found:
            print(f"tfrl: As in training, the env has {env_options.as_flags(found)}", file=sys.stderr)
        self.add_defaults(found.pop("env_kwargs", {}))
        vars(options).update(found)

    def follow(self, spaces: Spaces) -> None:
        """Gives the env the options, and a game the frames, that a policy or a recording with these spaces had."""
        self.add_defaults(atari.remembered_options(self._options.env, spaces.preprocessing))
        self.recall(spaces.env_options)

    def _made(self) -> Any:
        return tfrl.envs.make(self._options.env, **self._for_playing | self._kwargs)

    def __call__(self) -> Any:
        options, env = self._options, self._made()
        for text in options.wrapper:
            env = _wrapped(env, literals.parse_wrapper(text))
        if options.agents or options.others or options.identity or is_multi_agent(env):
            env = tfrl.envs.team(env, options.agents, others=self._others, identity=options.identity)
        return tfrl.envs.with_action_mask(env) if options.mask_actions else env

    def for_validation(self) -> "EnvMaker":
        """Returns the maker of the env that scores. It starts from this one's arguments only if its id is the same."""
        options = self._options
        spaces_of(self)  # A wrong wrapper or argument fails here, before TensorFlow has loaded.
        if not (options.validation_env or options.validation_env_kwargs):
            return self
        name, own = options.validation_env or options.env, options.validation_env_kwargs
        changes = {"env": name, "env_kwargs": (self._kwargs if name == options.env else {}) | own}
        changes["max_episode_steps"] = own.get("max_episode_steps", options.max_episode_steps)
        spaces_of(maker := EnvMaker(argparse.Namespace(**vars(options) | changes)))
        return maker

    def asynchronous(self, count: int) -> Callable[[], Any]:
        """Returns a function that makes a vector env. Its processes are spawned: a fork of TensorFlow may hang."""
        if self.is_team:
            raise InputError("--async cannot run an env with several agents. Leave it out.")
        makers = [self] * processes("--envs", count)
        return functools.partial(gym.vector.AsyncVectorEnv, makers, context="spawn")

    def for_actor(self, actor: Any, *, whole_episodes: bool, **defaults: Any) -> "EnvMaker":
        """Returns a maker of the env with the actor's preprocessing, and with the options that it remembers.

        A greedy policy may go round in circles, so where whole episodes are wanted the env gets a time limit.
        """
        name = self._options.env
        self.follow(actor.spaces)
        maker = copy.copy(self)
        maker._for_playing = defaults
        with contextlib.closing(self()) as env:
            # ALE has its own limit, and so have the envs of other libraries, which have no spec.
            ends = env.spec is None or env.spec.max_episode_steps is not None or atari.is_game(name)
        if whole_episodes and not ends:
            note = f"{name} registers no time limit, so scoring cuts episodes at {SCORING_LIMIT:,} steps."
            print(f"tfrl: {note} --max-episode-steps sets another.", file=sys.stderr)
            defaults["max_episode_steps"] = SCORING_LIMIT
        return maker


def _wrapped(env: Any, wrapper: literals.Wrapper) -> Any:
    module = importlib.import_module(wrapper.module)
    if not callable(wrap := getattr(module, wrapper.name, None)):
        known = getattr(module, "__all__", [name for name in vars(module) if not name.startswith("_")])
        raise InputError(f"{wrapper.module} has no wrapper {wrapper.name!r}. {suggest(wrapper.name, known)}")
    try:
        return wrap(env, *wrapper.arguments, **wrapper.keywords)
    except (AssertionError, TypeError, ValueError) as error:
        raise InputError(f"--wrapper {wrapper.name} does not fit this env or its arguments: {error}") from error
