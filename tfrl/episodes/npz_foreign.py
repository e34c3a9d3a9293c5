"""Reading an `.npz` file that tfrl did not write. Its arrays' names and ends follow the rules for a table's columns."""

import contextlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from tfrl.core import InputError, Nest
from tfrl.core.nests import leaves_of, map_nest
from tfrl.episodes.checking import as_columns, as_flags, as_scalars, count_rows
from tfrl.episodes.marks import Marks, final_rows, jumps_in, last_rows
from tfrl.episodes.notes import Notes
from tfrl.episodes.roles import AMOUNTS, SPELLINGS, guessed, letters, named, parts_of, roles_of

_USUAL = {"observation_columns": "observations observation obs states", "action_columns": "actions action acts act"}
_MAY_MEAN_MORE = "terminal", "termination", "timeout", "truncation", "episodestart"


def read(file: Mapping[str, Any], source: str, options: dict[str, Any]) -> tuple[dict[str, Any], Notes]:
    """Returns the arguments of `Episodes`. Arrays that have no role are left unread."""
    names, options = _heads(list(file), ""), dict(options)
    for keyword in (keyword for keyword in _USUAL if keyword not in options):
        options[keyword] = found = [name for name in names if name.lower() in _USUAL[keyword].split()]
        if len(found) != 1:
            fault = f"both {' and '.join(found)}" if found else f"the arrays {names[:30]}"
            raise InputError(f"{source} has {fault}. Name the {keyword.partition('_')[0]}s as {keyword}.")
    roles = roles_of(source, names, parts := parts_of(options, None), options)

    def joined(chosen: list[str]) -> Nest:
        arrays = tuple(as_columns(name, map_nest(file.__getitem__, _nested(list(file), name))) for name in chosen)
        rows = count_rows(" and ".join(chosen), arrays)
        return np.hstack([each.reshape(rows, -1) for each in leaves_of(arrays)]) if len(arrays) > 1 else arrays[0]

    seen, actions = map_nest(joined, chosen := map_nest(lambda part: part.columns(names), parts))
    steps, rows, following = count_rows("actions", actions), count_rows("observations", seen), None
    if not steps:
        raise InputError(f"{source} has no actions. Give at least one step.")
    columns = _marks(file, roles, steps, options)
    is_final = final_rows(source, columns, roles, np.hstack([leaf.reshape(steps, -1) for leaf in leaves_of(actions)]))
    marks = Marks(source, np.arange(steps), columns, roles, is_final & (rows == steps))
    # More observations than steps hold the final ones themselves.
    if rows != steps or len(roles["next observations"]) < len(roles["observations"]):
        roles["next observations"] = []
    if later := dict(zip(roles["observations"], roles["next observations"], strict=False)):
        following = map_nest(lambda each: joined([later[name] for name in each]), chosen[0])
    elif marks.finals.any() and not marks.cuts.any():
        following = map_nest(lambda leaf: np.roll(leaf, -1, axis=0), seen)
    fields, is_kept = marks.fields(jumps_in(seen, following) if later else np.zeros(steps, bool), options)
    fields |= {"observations": seen, "actions": actions}
    if not is_kept.all():
        if rows not in (steps, steps + 1):
            raise InputError(f"{source} has {rows} observations for {steps} padded actions. Give one for each.")
        fields = map_nest(lambda leaf: leaf[:steps][is_kept], fields)
    roles["final observations"] = [name for name in names if letters(name) == "finalobservations"]
    if roles["final observations"]:
        fields["final_observations"] = joined(roles["final observations"])
    elif following is not None:
        lasts = np.flatnonzero(is_kept)[last_rows(fields)]
        fields["final_observations"] = map_nest(lambda leaf: leaf[lasts], following)
    return fields, Notes().with_roles(names, roles, int(steps - is_kept.sum()))


def _marks(file: Mapping[str, Any], roles: dict[str, list[str]], steps: int, options: dict[str, Any]) -> Any:
    """Returns one number a step for each mark. An array that only has a role's name loses the role."""
    columns, places = {}, np.arange(1, steps + 1)
    if "indices" in file and "terminal" in file and file["terminal"].size == file["indices"].size + 1:
        stops = np.append(file["indices"], steps)  # The imitation library has one flag for each episode.
        columns["indices"], roles["lasts"] = _flags_at(stops, places, "indices"), [*roles["lasts"], "indices"]
        columns["terminal"] = np.isin(places, stops[as_flags("terminal", file["terminal"].ravel(), len(stops))])
    for name in (name for name in roles["lengths"] if file[name].sum() == steps or file[name].size != steps):
        columns[name], roles["lasts"] = _flags_at(np.cumsum(file[name]), places, name), [*roles["lasts"], name]
    if "episode_ends" in roles["lasts"] and file["episode_ends"].max() > 1:
        columns["episode_ends"] = _flags_at(file["episode_ends"], places, "episode_ends")
    roles["lengths"] = []
    for role in guessed(options):
        roles[role] = [name for name in roles[role] if name in columns or _can_be(file, name, role, steps)]
    for role, name in (pair for pair in named(roles, SPELLINGS) if pair[1] not in columns):
        values = np.unique(file[name], return_inverse=True)[1] if role == "labels" else file[name]
        columns[name] = as_scalars(name, values, steps).astype("float64")
    return columns


def _flags_at(stops: np.ndarray, places: np.ndarray, name: str) -> np.ndarray:
    """Turns the counts of steps up to each end into a flag for each step."""
    if (stops % 1).any() or (np.diff(stops, prepend=0) <= 0).any() or stops[-1] != len(places):
        raise InputError(f"{name} ends episodes after {stops[:30]}, but they must rise to the {len(places)} actions.")
    return np.isin(places, stops)


def _can_be(file: Mapping[str, Any], name: str, role: str, steps: int) -> bool:
    """Tells a mark from a group of arrays, a lone value, a time for each step, or the odds of every choice."""
    if role in (*AMOUNTS[1:], "counters", "envs"):
        with contextlib.suppress(KeyError, ValueError):
            return len(as_scalars(name, file[name], steps)) == steps
        return False
    if role != "labels" and letters(name) not in _MAY_MEAN_MORE:
        return True
    if name not in file or (values := file[name]).size == 1 < steps:
        return False
    return role == "labels" or values.dtype.kind not in "iufmM" or not values.astype("float64").min() > 1


def _heads(keys: list[str], prefix: str) -> list[str]:
    return [*{key.removeprefix(prefix).partition("/")[0]: None for key in keys if key.startswith(prefix)}]


def _nested(keys: list[str], root: str) -> Nest:
    """`root/<key>` makes a dict, or a tuple if the keys are 0, 1 and so on."""
    parts = {head: _nested(keys, f"{root}/{head}") for head in _heads(keys, f"{root}/")}
    indices = [str(index) for index in range(len(parts))]
    return (tuple(map(parts.get, indices)) if parts.keys() == set(indices) else parts) or root
