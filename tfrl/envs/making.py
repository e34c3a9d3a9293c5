"""Making an env from its id."""

from typing import Any

import gymnasium as gym

from tfrl.errors import InputError

# tfrl's extra for each family of Gymnasium's envs.
_EXTRAS = {"box2d": "box2d", "mujoco": "mujoco", "classic_control": "render", "toy_text": "render"}


def make(id: str, **kwargs: Any) -> gym.Env:
    """Makes an env as tfrl itself would.

    Args:
        id: A Gymnasium id, or `module:id` to import the module that registers it first.
        **kwargs: Passed to `gymnasium.make`.
    """
    if id.count(":") > 1 or id.startswith((":", ".")):
        raise InputError(f"Cannot make the env {id!r}. Write an id such as CartPole-v1, or module:id.")
    try:
        return gym.make(id, **kwargs)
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
            return InputError(f"The env needs tfrl's {extra!r} extra. In tfrl's folder, run: pip install '.[{extra}]'")
    return InputError(f"The env needs a package that is not installed: {error}")
