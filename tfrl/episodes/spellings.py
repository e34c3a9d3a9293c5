"""An `.npz` file that tfrl did not write, which has only its arrays' names to go by."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tfrl.episodes.columns import as_flags, count_rows
from tfrl.episodes.nests import map_nest
from tfrl.errors import InputError
from tfrl.spaces import Nest

SPELLINGS = {
    "observations": ("observations", "observation", "obs", "states"),
    "actions": ("actions", "action", "acts"),
    "rewards": ("rewards", "reward", "rews"),
    "terminations": ("terminations", "terminated", "terminals"),
    "truncations": ("truncations", "truncated", "timeouts"),
    "final_observations": ("final_observations",),
    "next_observations": ("next_observations", "next_obs", "next_states"),
    "dones": ("dones", "done"),
    "episode_starts": ("episode_starts",),
}


def read(file: Mapping[str, Any], source: str) -> dict[str, Nest]:
    """Returns the fields of `Episodes`. Arrays of other names are left unread."""
    names, fields = list(file), {}
    for field, spellings in SPELLINGS.items():
        found = [head for head in _heads(names, "") if head.lower() in spellings]
        if len(found) > 1:
            raise InputError(f"{source} has both {' and '.join(found)}, so its {field} are in doubt. Keep one of them.")
        if found:
            fields[field] = map_nest(file.__getitem__, _nested(names, found[0]))
    if not {"observations", "actions"} <= fields.keys():
        wanted = (f"{field} ({', '.join(SPELLINGS[field][1:])})" for field in ("observations", "actions"))
        raise InputError(f"{source} has the arrays {names[:30]}, but episodes need {' and '.join(wanted)}.")

    steps = count_rows("actions", map_nest(np.atleast_1d, fields["actions"]))
    said_which = "terminations" in fields
    terminations, truncations, dones, starts = (
        as_flags(name, fields.pop(name, None), steps)
        for name in ("terminations", "truncations", "dones", "episode_starts")
    )
    if not said_which:
        terminations = dones & ~truncations
    truncations |= (dones | np.append(starts[1:], False)) & ~terminations
    following = fields.pop("next_observations", None)
    if (
        following is not None
        and "final_observations" not in fields
        and count_rows("next_observations", following) == steps
    ):
        ends = np.append((terminations | truncations)[:-1], True)
        fields["final_observations"] = map_nest(lambda leaf: leaf[ends], following)
    return {**fields, "terminations": terminations, "truncations": truncations}


def _heads(keys: list[str], prefix: str) -> list[str]:
    return [*{key.removeprefix(prefix).partition("/")[0]: None for key in keys if key.startswith(prefix)}]


def _nested(keys: list[str], root: str) -> Nest:
    """`root/<key>` makes a dict, or a tuple if the keys are 0, 1 and so on."""
    parts = {head: _nested(keys, f"{root}/{head}") for head in _heads(keys, f"{root}/")}
    indices = [str(index) for index in range(len(parts))]
    return (tuple(map(parts.get, indices)) if parts.keys() == set(indices) else parts) or root
