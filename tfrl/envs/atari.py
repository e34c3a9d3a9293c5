"""Atari games: their preprocessing, telling which of it an env has, and stepping many in ALE's own vector env."""

import functools
import importlib
import inspect
from collections.abc import Callable, Sequence
from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np
from gymnasium.vector import VectorEnv
from gymnasium.wrappers import AtariPreprocessing, FrameStackObservation, TimeLimit

from tfrl.core import InputError, Spaces, missing_extra, whole_number
from tfrl.core.spaces import Preprocessing
from tfrl.envs.batch import EnvBatch, Step
from tfrl.envs.wrappers import all_layers

SERVE_AFTER = 30
"""How many steps of a life a policy has in which to press FIRE."""
STALL_FRAMES = 18_000
"""How long a game may go without a reward or a lost life: five minutes of play."""
STANDARD = {
    "frame_skip": 4,
    "screen_size": [84, 84],
    "stack_size": 4,
    "noop_max": 30,
    "grayscale_obs": True,
    "grayscale_newaxis": False,
    "scale_obs": False,
}
"""The keywords of Gymnasium's two wrappers, with the values of Mnih et al. 2015."""
_USUAL = {"padding_type": "reset", "maxpool": True, "use_fire_reset": False, "continuous": False}
"""Further keywords, which are remembered only where they have other values."""
FRAME_LIMIT = "max_num_frames_per_episode"
_ALL_ACTIONS = 18
_RECIPE = "tfrl_recipe"
"""The attribute that holds the arguments of `make_game`, on the very object that it returned."""
_FREE = {"frame_skip", "screen_size", "stack_size", "noop_max", "full_action_space"}
"""The keywords of the preprocessing that may have any value. The others must have their defaults."""
_OF_THE_GAME = {"game", "repeat_action_probability", "full_action_space", FRAME_LIMIT}


class StallGuard:
    """Presses FIRE for a policy that has not done so early in a life, and truncates a game in which nothing happens.

    Args:
        meanings: The names of the actions, or none where those are continuous.
    """

    def __init__(self, meanings: Sequence[str], frames_a_step: int) -> None:
        self._meanings, self._patience = meanings, STALL_FRAMES // frames_a_step
        self.fire = meanings.index("FIRE") if "FIRE" in meanings else None
        self.begin_life(0)

    def begin_life(self, lives: int) -> None:
        self._lives, self._idle, self._must_serve = lives, 0, self.fire is not None

    def action(self, chosen: Any) -> Any:
        """Returns the action to take in place of the policy's."""
        self._idle += 1
        if self._must_serve and self._idle > SERVE_AFTER:
            chosen = self.fire
        self._must_serve = self._must_serve and "FIRE" not in self._meanings[chosen]
        return chosen

    def has_stalled(self, reward: float, lives: int) -> bool:
        """Takes the outcome of that action, and returns whether the game must be truncated."""
        if lives < self._lives:
            self.begin_life(lives)
        elif reward:
            self._idle, self._must_serve = 0, False
        self._lives = lives
        return self._idle >= self._patience


def is_game(id: str) -> bool:
    """Whether an id is one of ALE's, which this registers if need be."""
    name = id.removeprefix("ale_py:")
    if ":" in name:
        return False
    if name not in gym.registry:
        try:
            importlib.import_module("ale_py")
        except ImportError:
            if name.startswith("ALE/") or "NoFrameskip" in name:
                raise missing_extra(f"The env {id!r}", "atari") from None
    specs = (spec for spec in gym.registry.values() if name in (spec.id, spec.id.removesuffix(f"-v{spec.version}")))
    return any(str(spec.entry_point).startswith("ale_py") for spec in specs)


def remembered_options(id: str, preprocessing: Preprocessing) -> dict[str, Any]:
    """Returns the keywords with which to make an env for a policy that was trained with this preprocessing."""
    return preprocessing["atari"] if preprocessing and is_game(id) else {}


def make_game(id: str, **kwargs: Any) -> gym.Env:
    """Makes a game with preprocessing. Frames are skipped once, whatever the id, and a time limit counts steps."""
    ale_py = importlib.import_module("ale_py")
    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)  # Or each env prints a banner.
    if kwargs.get("obs_type") == "ram":
        return gym.make(id, **kwargs)
    recipe = {"id": id, **kwargs}
    if "frameskip" in kwargs:  # ALE's own spelling.
        kwargs["frame_skip"] = kwargs.pop("frameskip")
    options = {name: kwargs.pop(name, default) for name, default in STANDARD.items()}
    padding, maxpool, fires = (kwargs.pop(name, _USUAL[name]) for name in ("padding_type", "maxpool", "use_fire_reset"))
    stack_size = options.pop("stack_size")
    options["frame_skip"] = whole_number("frame_skip", options["frame_skip"])
    if isinstance(options["screen_size"], list):
        options["screen_size"] = tuple(options["screen_size"])
    limit = kwargs.pop("max_episode_steps", None)
    kwargs["obs_type"] = "grayscale" if options["grayscale_obs"] else "rgb"
    skipped_by_game = 1 if maxpool else options["frame_skip"]  # The wrapper pools the frames that it skips.
    options["frame_skip"] //= skipped_by_game
    env: gym.Env = AtariPreprocessing(gym.make(id, frameskip=skipped_by_game, **kwargs), **options)
    env = _Guarded(env, options["frame_skip"] * skipped_by_game, fires_at_reset=fires)
    if stack_size is not None:
        env = FrameStackObservation(env, whole_number("stack_size", stack_size), padding_type=padding)
    env = TimeLimit(env, limit) if limit else env
    setattr(env, _RECIPE, recipe)
    return env


class _Guarded(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """Puts a `StallGuard` on a game."""

    def __init__(self, env: Any, frames_a_step: int, *, fires_at_reset: bool) -> None:
        gym.utils.RecordConstructorArgs.__init__(self, frames_a_step=frames_a_step, fires_at_reset=fires_at_reset)
        super().__init__(env)
        is_discrete = isinstance(env.action_space, gym.spaces.Discrete)
        self._guard = StallGuard(env.unwrapped.get_action_meanings() if is_discrete else (), frames_a_step)
        self.use_fire_reset = fires_at_reset

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        self._guard.begin_life(info["lives"])
        if self.use_fire_reset and self._guard.fire is not None:
            observation, *_, info = self.step(self._guard.fire)
        return observation, info

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(self._guard.action(action))
        return observation, reward, terminated, self._guard.has_stalled(float(reward), info["lives"]) or truncated, info


def preprocessing_of(env: Any) -> Preprocessing:
    """Returns the keywords with which `make_game` would make this env, if it is a game with preprocessing."""
    if (found := _of_native(env.unwrapped) or _of_wrappers(all_layers(env, having="ale"))) is None:
        return None
    actions = env.single_action_space if isinstance(env, VectorEnv) else env.action_space
    found["continuous"] = isinstance(actions, gym.spaces.Box)
    unusual = {name: value for name, value in found.items() if name not in _USUAL or value != _USUAL[name]}
    return {"atari": STANDARD | unusual | {"full_action_space": bool(getattr(actions, "n", 0) == _ALL_ACTIONS)}}


def _of_wrappers(layers: list[Any]) -> dict[str, Any] | None:
    def read(name: str) -> Any:
        return next((getattr(layer, name) for layer in layers if hasattr(layer, name)), None)

    if read("ale") is None or read("screen_size") is None:
        return None
    if read("terminal_on_life_loss"):
        raise InputError(
            "This Atari env has terminal_on_life_loss=True, so its returns are not whole-game scores. Leave that out: "
            "the agent's end_on_life_loss does the same, for learning alone."
        )
    skipped_by_game = int(np.mean(read("_frameskip")))
    return {name: read(name) for name in STANDARD} | {
        "screen_size": list(read("screen_size")),
        "frame_skip": read("frame_skip") * skipped_by_game,
        "maxpool": skipped_by_game == 1,
        "padding_type": "zero" if read("padding_type") == "zero" else "reset",
        "use_fire_reset": bool(read("use_fire_reset")),
    }


def for_whole_games(env: VectorEnv) -> Callable[[], VectorEnv] | None:
    """Returns a function that makes a twin of ALE's vector env, if that clips its rewards or cuts its games short."""
    if (given := _native_options(env.unwrapped)) is None:
        return None
    wanted: dict[str, Any] = dict.fromkeys(["reward_clipping", "episodic_life", "life_loss_info"], False)
    wanted[FRAME_LIMIT] = _frame_limit(given[FRAME_LIMIT])
    if not (changes := {name: value for name, value in wanted.items() if given[name] != value}):
        return None
    if env is not env.unwrapped:
        raise InputError(
            "ALE's vector env would not report whole-game scores, and tfrl cannot change that within a wrapper. "
            f"Make it with {changes}: the agent clips rewards and ends at a lost life itself, for learning alone."
        )
    return functools.partial(type(env), **given | changes)


def _frame_limit(given: int | None) -> int:
    """Returns the limit for ALE's vector env, which lacks the single env's ways to say that there is none."""
    return given if given and given > 0 else 2**31 - 1


def is_ale_vector_env(env: Any) -> bool:
    return isinstance(env, VectorEnv) and type(env).__module__.startswith("ale_py")


def _native_options(env: Any) -> dict[str, Any] | None:
    """Returns the arguments of ALE's vector env, or None for any other."""
    if not is_ale_vector_env(env):
        return None
    if env.spec is None:
        raise InputError(
            "This ALE vector env does not say how it was made, so tfrl cannot tell its preprocessing, nor whether it "
            'clips its scores. Make it with gymnasium.make_vec("ALE/Pong-v5", num_envs, ...), which keeps the options.'
        )
    if env.batch_size != env.num_envs:
        raise InputError("ALE's vector env has a batch_size, so it steps only some of its envs. Leave that out.")
    given = env.spec.kwargs | {"num_envs": env.num_envs}
    return {name: given.get(name, each.default) for name, each in inspect.signature(type(env)).parameters.items()}


def _of_native(env: Any) -> dict[str, Any] | None:
    if (given := _native_options(env)) is None:
        return None
    stack_size, height, width = env.single_observation_space.shape[:3]
    return {name: given[name] for name in ("noop_max", "maxpool", "use_fire_reset")} | {
        "frame_skip": given["frameskip"],
        "screen_size": [width, height],
        "stack_size": stack_size,
        "grayscale_obs": env.grayscale,
        "padding_type": "zero",
    }


def can_run_natively(envs: Sequence[Any]) -> bool:
    """Whether these are several equal games, just as `tfrl.envs.make` returned them, with options that ALE has too."""
    recipe = vars(envs[0]).get(_RECIPE)
    if len(envs) < 2 or recipe is None or any(vars(env).get(_RECIPE) != recipe for env in envs):
        return False
    options = (preprocessing_of(envs[0]) or {})["atari"]
    is_plain = all(name in _FREE or STANDARD.get(name) == value for name, value in options.items())
    of_game = envs[0].unwrapped.spec.kwargs.keys() - {"frameskip", "obs_type"}
    return is_plain and options["stack_size"] is not None and of_game <= _OF_THE_GAME


class NativeGames(EnvBatch):
    """Steps games that `can_run_natively` in ALE's vector env, which uses all cores and gives the same frames.

    It stacks the frames itself, since ALE pads a new stack with zeros.
    """

    def __init__(self, envs: Sequence[gym.Env], spaces: Spaces, limit: int | None) -> None:
        first: Any = envs[0]
        super().__init__(envs, spaces, len(envs))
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
            | {FRAME_LIMIT: _frame_limit(given.get(FRAME_LIMIT))},
        )
        self._depth = options["stack_size"]
        self._limit = min(filter(None, [limit, vars(first)[_RECIPE].get("max_episode_steps")]), default=np.inf)
        self._guards = [StallGuard(first.unwrapped.get_action_meanings(), options["frame_skip"]) for _ in envs]
        self._ages = np.zeros(self.size, int)

    def reset_all(self) -> list[np.ndarray]:
        frames, infos = self._games.reset(seed=self.next_seed(0))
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

    def info_entries(self, key: str) -> list[Any]:
        return [None] * self.size

    def _begin(self, envs: Sequence[int], infos: dict[str, np.ndarray]) -> None:
        for env in envs:
            self._guards[env].begin_life(int(infos["lives"][env]))
            self._ages[env] = 0
