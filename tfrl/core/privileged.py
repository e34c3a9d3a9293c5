"""The entries of a Dict observation that are there in training, but that the policy does not see."""

from collections.abc import Sequence
from typing import Any

from tfrl.core.action_mask import KEY as MASK_KEY
from tfrl.core.errors import InputError, suggest
from tfrl.core.spaces import Spaces


def as_keys(value: Any, name: str) -> tuple[Any, ...]:
    keys = tuple(value) if isinstance(value, list | tuple) else (value,)
    if not all(isinstance(key, str | int) and not isinstance(key, bool) for key in keys):
        raise InputError(f'{name} is {value!r}, but must be a list of the observation\'s keys, such as ["friction"].')
    return keys


def policy_spaces(env: Spaces, privileged: Sequence[Any]) -> Spaces:
    """Returns what is left of an env's spaces without the privileged entries."""
    entries = env.observation.entries
    if privileged and not entries:
        raise InputError(
            f"privileged names entries of a Dict, but observation_space is {env.observation}. "
            "Split the observation into a Dict, as with gymnasium.wrappers.TransformObservation."
        )
    for key in privileged:
        if key not in entries:
            advice = suggest(str(key), map(str, entries))
            raise InputError(f"privileged has {key!r}, which is no key of the observation. {advice}")
        if key == MASK_KEY:
            raise InputError(f"privileged has {key!r}, but the policy needs the mask to act. Leave it out.")
    if privileged and entries.keys() <= {*privileged, MASK_KEY}:
        raise InputError(f"privileged is {list(privileged)}, which leaves the policy nothing to see. Keep one entry.")
    return env.without(privileged)
