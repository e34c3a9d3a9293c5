"""Making an env from its id."""

from typing import Any

import gymnasium as gym

from tfrl.envs import atari
from tfrl.errors import InputError, missing_extra

# tfrl's extra for each family of Gymnasium's envs.
_EXTRAS = {"box2d": "box2d", "mujoco": "mujoco", "classic_control": "render", "toy_text": "render", "other": "atari"}


def make(id: str, **kwargs: Any) -> gym.Env:
    """Makes an env as tfrl itself would. An Atari game gets the standard preprocessing.

    Args:
        id: A Gymnasium id, or `module:id` to import the module that registers it first.
        **kwargs: Passed to `gymnasium.make`. Atari also takes `frame_skip`, `screen_size`, `stack_size`, `noop_max`,
            `grayscale_obs`, `grayscale_newaxis`, `scale_obs`, `padding_type`, `maxpool` and `use_fire_reset`.
    """
    if id.count(":") > 1 or id.startswith((":", ".")):
        raise InputError(f"Cannot make the env {id!r}. Write an id such as CartPole-v1, or module:id.")
    try:
        return (atari.make_game if atari.is_game(id) else gym.make)(id, **kwargs)
    except InputError:
        raise
    except gym.error.DependencyNotInstalled as error:
        raise missing_dependency(error) from error
    except (gym.error.Error, ImportError) as error:
        raise InputError(
            f"Cannot make the env {id!r}: {str(error).rstrip('.')}. "
            "gymnasium.pprint_registry() lists the ids; write module:id for one that a module registers."
        ) from error
    except (AssertionError, LookupError, TypeError, ValueError) as error:
        if not kwargs:
            raise
        raise InputError(f"Cannot make the env {id!r} with the arguments {kwargs}: {error!r}") from error


def missing_dependency(error: gym.error.DependencyNotInstalled) -> InputError:
    """Restates Gymnasium's error with the extra that provides the package."""
    message = str(error).replace("-", "_")
    for family, extra in _EXTRAS.items():
        if f"gymnasium[{family}]" in message:
            return missing_extra("The env", extra)
    return InputError(f"The env needs a package that is not installed: {error}")
