"""An `.npz` file that tfrl did not write, which has only its arrays' names to go by."""

import contextlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from tfrl.core import InputError, Nest
from tfrl.core.nests import map_nest
from tfrl.episodes import spellings
from tfrl.episodes.columns import as_flags, as_scalars, count_rows
from tfrl.episodes.spellings import FLAGS, SPELLINGS

_MAY_MEAN_MORE = {"terminal", "termination", "timeout", "truncation", "episode_start"}
"""An array of such a name may be something else, such as a time limit."""


def read(file: Mapping[str, Any], source: str) -> dict[str, Nest]:
    """Returns the fields of `Episodes`. Arrays of other names are left unread."""
    names = list(file)
    heads = _heads(names, "")
    found = {field: [heads[place] for place in spellings.named(field, heads)] for field in SPELLINGS}
    marks = {field: found.pop(field) for field in (*FLAGS, "episodes")}
    optional = {field: found.pop(field)[:1] for field in ("costs", "probabilities", "log_probs")}
    for field, several in found.items():
        if len(several) > 1:
            raise InputError(f"{source} has both {' and '.join(several)}, so its {field} are in doubt. Keep one.")
    fields = {field: map_nest(file.__getitem__, _nested(names, each[0])) for field, each in found.items() if each}
    if not {"observations", "actions"} <= fields.keys():
        wanted = (f"{field} ({', '.join(SPELLINGS[field][1:])})" for field in ("observations", "actions"))
        raise InputError(f"{source} has the arrays {names[:30]}, but episodes need {' and '.join(wanted)}.")

    steps = count_rows("actions", map_nest(np.atleast_1d, fields["actions"]))
    if {"indices", "terminal"} <= set(names) and file["terminal"].size == file["indices"].size + 1 <= steps:
        terminations, truncations = _imitation_ends(file["indices"], file["terminal"], steps, source)
    else:
        terminations, truncations = _marked_ends(file, marks, steps, source)
    for field, (name,) in ((field, each) for field, each in optional.items() if each and each[0] in names):
        if not (field == "costs" and "rewards" in fields) and (array := _one_a_step(file, name, steps)) is not None:
            fields[field] = array
    fields |= spellings.outcomes(fields)
    for field in "costs", "probabilities":
        fields.pop(field, None)
    following = fields.pop("next_observations", None)
    if (
        following is not None
        and "final_observations" not in fields
        and count_rows("next_observations", following) == steps
    ):
        ends = np.append((terminations | truncations)[:-1], True)
        fields["final_observations"] = map_nest(lambda leaf: leaf[ends], following)
    return {**fields, "terminations": terminations, "truncations": truncations}


def _one_a_step(file: Mapping[str, Any], name: str, steps: int) -> np.ndarray | None:
    """Returns None for an array of such a name that is something else, such as the odds of every choice."""
    with contextlib.suppress(ValueError):
        if np.isfinite(array := as_scalars(name, file[name], steps)).all():
            return array.astype("float64")
    return None


def _imitation_ends(indices: np.ndarray, terminal: np.ndarray, steps: int, source: str) -> tuple[np.ndarray, ...]:
    """The imitation library says where the actions split, and for each episode whether it terminated."""
    stops = np.append(indices, steps)
    if (stops % 1).any() or (np.diff(stops, prepend=0) <= 0).any():
        raise InputError(f"{source} has the indices {indices[:30]}, but they must rise, between 0 and {steps} actions.")
    terminated, last = as_flags("terminal", terminal.reshape(-1), len(stops)), stops.astype("int64") - 1
    return np.isin(range(steps), last[terminated]), np.isin(range(steps), last[~terminated])


def _marked_ends(
    file: Mapping[str, Any], marks: dict[str, list[str]], steps: int, source: str
) -> tuple[np.ndarray, np.ndarray]:
    flags: dict[str, np.ndarray] = {}
    for field, found in marks.items():
        names = [name for name in found if not _means_something_else(file, field, name, steps)]
        for name in names:
            values = (_changes if field == "episodes" else as_flags)(name, file[name], steps)
            if not np.array_equal(flags.setdefault(field, values), values):
                raise InputError(
                    f"{source} has both {names[0]} and {name}, and they differ. Keep the one that is right."
                )
    terminations, truncations = spellings.ends(flags, steps)
    return terminations, truncations | (flags.get("episodes", False) & ~terminations)


def _means_something_else(file: Mapping[str, Any], field: str, name: str, steps: int) -> bool:
    """Whether it is a group of arrays, a lone value, or for each step a number such as a time."""
    if field != "episodes" and name.lower() not in _MAY_MEAN_MORE:
        return False
    if name not in file or (values := file[name]).size == 1 < steps:
        return True
    is_amounts = values.size == steps and values.dtype.kind in "iufmM" and values.astype("float64").min() > 1
    return is_amounts and field != "episodes"


def _changes(name: str, labels: np.ndarray, steps: int) -> np.ndarray:
    if labels.size != steps:
        raise InputError(f"{name} has shape {labels.shape}, but there are {steps} actions.")
    return np.append(labels.ravel()[1:] != labels.ravel()[:-1], False)


def _heads(keys: list[str], prefix: str) -> list[str]:
    return [*{key.removeprefix(prefix).partition("/")[0]: None for key in keys if key.startswith(prefix)}]


def _nested(keys: list[str], root: str) -> Nest:
    """`root/<key>` makes a dict, or a tuple if the keys are 0, 1 and so on."""
    parts = {head: _nested(keys, f"{root}/{head}") for head in _heads(keys, f"{root}/")}
    indices = [str(index) for index in range(len(parts))]
    return (tuple(map(parts.get, indices)) if parts.keys() == set(indices) else parts) or root
