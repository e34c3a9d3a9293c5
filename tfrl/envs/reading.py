"""An env's spaces, with what its wrappers tell about them."""

from typing import Any

from gymnasium.vector import VectorEnv

from tfrl.envs.atari import preprocessing_of
from tfrl.envs.frames import frame_stacks_of
from tfrl.spaces import Spaces


def read_spaces(env: Any) -> Spaces:
    prefix = "single_" if isinstance(env, VectorEnv) else ""
    pair = (getattr(env, f"{prefix}{name}_space") for name in ("observation", "action"))
    spaces = Spaces(*pair, preprocessing=preprocessing_of(env))
    spaces.frame_stacks = frame_stacks_of(env, spaces)
    return spaces
