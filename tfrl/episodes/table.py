"""Reading episodes from a table with one row a step."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tfrl.core import InputError, Nest, Spaces, real_number
from tfrl.core.nests import leaves_of, map_nest
from tfrl.core.text import TextLeaf
from tfrl.episodes import frames, words
from tfrl.episodes.cells import MOST_WORDS, Cells
from tfrl.episodes.marks import FLAGS, Marks, final_rows, jumps_in, last_rows
from tfrl.episodes.notes import Notes, Origin
from tfrl.episodes.roles import (
    DECISION_IDS,
    Part,
    guessed,
    id_columns,
    is_named_as_id,
    matches,
    named,
    next_names,
    parts_of,
    roles_of,
)

_USUAL_GAP, _IRREGULAR_GAP = 1.5, 20
"""In medians of the time between steps. One missing step makes 2, and one random event in a million waits over 20."""
_NEEDED = "observations", "actions", "rewards", "costs"


def read(
    source: Any, spaces: Spaces | None, max_bytes: int, options: dict[str, Any], check_actions: bool
) -> tuple[dict[str, Any], Notes]:
    """Returns the arguments of `Episodes`. `options` has those keywords of its `load` that the caller set."""
    cells = _cells(source, parts := parts_of(options, spaces), options, max_bytes)
    name, frame, names = cells.source, cells.frame, list(cells.frame.columns)
    if not len(frame):
        raise InputError(f"{name} has no rows below its header. Give one row for each step.")
    roles = roles_of(name, names, parts, options)
    roles["lengths"] = []  # Only an .npz file has a row for each episode.
    for role in guessed(options):
        roles[role] = [each for each in roles[role] if cells.can_be(each, role)]
    seen, acted = map_nest(lambda part: _in_order(part, names, spaces), parts)

    tensors, action_words = words.names_of(parts[1], spaces), {}
    order = words.checked(options.get("action_words"), parts[1], spaces)
    for part, columns, tensor in zip(*map(leaves_of, (parts[1], acted, tensors)), strict=True):
        if not (part.leaf and part.leaf.kind == "Box") and (found := cells.find_words(columns, order.get(tensor))):
            action_words[tensor] = found
    given = _given_words(options.get("observation_words") or (spaces and spaces.observation_words), roles)
    texts = _keep_strings(cells, parts[0], roles["observations"], options, spaces)
    others = [each for each in roles["observations"] if each not in texts]
    categories = {each: found for each in others if (found := cells.find_words([each], given.get(each)))}
    later = next_names(roles["observations"], roles["next observations"])
    if texts or categories or len(later) < len(roles["observations"]):  # The columns of numbers still show the resets.
        numeric = [
            later[each] for each in later if each not in (*texts, *categories) and cells.are_numbers(later[each])
        ]
        roles["next observations"] = list(next_names(roles["observations"], numeric).values())
    steps, finals, fields = _steps(cells, roles, options)

    def observation(part: Part, columns: list[str]) -> Nest:
        both = pd.concat([steps[columns], finals[columns]]) if len(finals) else steps[columns]
        if texts and (part.leaf is None or part.leaf.kind == "Text"):
            arrays = {each: cells.strings(both[each]) if each in texts else np.array(both[each]) for each in columns}
            return _beside_strings(part, arrays, is_whole=part is parts[0])
        return _shaped(part, _encoded(part, both, cells, given), both, cells, check=True)

    def action(part: Part, columns: list[str], tensor: str) -> np.ndarray:
        chosen, has_words = steps[columns], tensor in action_words
        values = _shaped(part, np.array(chosen, order="C"), chosen, cells, check=check_actions and not has_words)
        return values.astype("int64") if has_words else values

    observations = map_nest(observation, parts[0], seen)
    fields["observations"] = map_nest(lambda leaf: leaf[: len(steps)], observations)
    if len(finals):
        fields["final_observations"] = map_nest(lambda leaf: leaf[len(steps) :], observations)
    notes = Notes(
        guessed_words=not action_words.keys() <= order.keys(),
        unasked_rewards=not options.keys() & {"reward_column", "cost_column"},
        origin=None if texts and not spaces else Origin(name, steps.index.to_numpy(), seen),
        observation_words=categories or None,
        columns=[each for columns in leaves_of((seen, acted)) for each in columns],
    )
    fields |= {"actions": map_nest(action, parts[1], acted, tensors), "action_words": action_words}
    return fields, notes.with_roles(names, roles, len(frame) - len(steps))


def read_rewards(source: Any, max_bytes: int, options: dict[str, Any]) -> tuple[list[str], np.ndarray]:
    """Returns the decisions' ids in a table of rewards, and a row with the value and the two flags of each."""
    parts = (
        Part("ids", DECISION_IDS, TextLeaf.of(())),
        Part("reward_column", options.get("reward_column", "reward*"), None),
    )
    cells = _cells(source, parts, {}, max_bytes)
    roles = roles_of(cells.source, list(cells.frame.columns), parts, {})
    if len(ids := roles["observations"]) > 1 or len(roles["actions"]) > 1:
        raise InputError(
            f"{cells.source} has {[*cells.frame][:30]}, but needs one column of ids, and one of rewards. "
            "Name the latter as reward_column."
        )
    fields = {"rewards": roles["actions"], "terminations": roles["terminations"] + roles["dones"]}
    fields["truncations"] = roles["truncations"]
    table = pd.DataFrame({name: cells.numbers(name, role) for role, name in named(fields, fields)}, cells.frame.index)
    if (is_empty := table[roles["actions"][0]].isna()).any():
        raise cells.error(is_empty.idxmax(), roles["actions"][0], "", "be filled in. Leave out a row without a reward")
    flags = (table[fields[role]].any(axis=1) for role in ("terminations", "truncations"))
    return cells.frame[ids[0]].astype(str).str.strip().tolist(), np.column_stack([table[roles["actions"][0]], *flags])


def _cells(source: Any, parts: Nest, options: dict[str, Any], max_bytes: int) -> Cells:
    name = str(source) if isinstance(source, Path) else "the data frame"
    if isinstance(source, Path) and not source.is_dir() and source.suffix.lower() not in (".parquet", ".pq"):
        return Cells(name, *frames.from_csv(source, parts, options, max_bytes))
    return Cells(name, frames.from_typed(source, name, max_bytes), options.get("decimal", "."))


def _keep_strings(
    cells: Cells, parts: Nest, seen: list[str], options: dict[str, Any], spaces: Spaces | None
) -> list[str]:
    """Finds the observations that are strings. Whole numbers named like ids count in a log of decisions or of words."""
    texts, likely = id_columns(parts, list(cells.frame.columns), options)
    ids = texts.copy() if "id_columns" in options else []
    if spaces is None and "observation_words" not in options:
        texts += [name for name in seen if name not in texts and cells.has_words(name)]
    if texts or "one_step" in options:
        texts += [name for name in likely if name not in texts and cells.are_whole(name)]
    for name in texts:
        has_holes = options.get("empty_cells", "refuse") != "refuse"
        cells.keep_strings(name, is_id=name in ids or is_named_as_id(name), has_holes=has_holes)
    return texts


def _beside_strings(part: Part, columns: dict[str, np.ndarray], *, is_whole: bool) -> Nest:
    """Lays out a part of an observation with strings: by its columns' names, unless a mapping has named it."""
    if part.leaf is None and (is_whole or len({each.dtype for each in columns.values()}) > 1):
        return columns
    values = np.stack([*columns.values()], axis=1)
    return values[:, 0] if len(columns) == 1 else values


def _in_order(part: Part, names: list[str], spaces: Spaces | None) -> list[str]:
    """Returns a part's columns. Those of a pattern come in the order in which an agent has learned from them."""
    columns, known = part.columns(names), [*map(words.folded, (spaces and spaces.columns) or [])]
    is_known = isinstance(part.selector, str) and {*map(words.folded, columns)} <= {*known}
    return sorted(columns, key=lambda name: known.index(words.folded(name))) if is_known else columns


def _given_words(given: Any, roles: dict[str, list[str]]) -> words.Words:
    """Returns the caller's `observation_words`, by the names that their columns have in the table."""
    found = [matches(str(name), roles["observations"]) for name in given] if isinstance(given, dict) else []
    if given and {*map(len, found)} != {1}:
        raise InputError(f"observation_words is {given!r}, but must map columns of the observation to words.")
    lists = [words.checked_list("observation_words", each) for each in (given or {}).values()]
    return {name: each for (name,), each in zip(found, lists, strict=True)}


def _steps(cells: Cells, roles: dict[str, list[str]], options: dict[str, Any]) -> tuple[Any, Any, dict[str, Any]]:
    """Returns the rows that are steps, each episode's final observation or none, and the rewards and the ends."""
    numbers = {name: cells.numbers(name, role) for role, name in named(roles, roles)}
    table, seen = pd.DataFrame(numbers, cells.frame.index, copy=False), roles["observations"]
    _check_filled(cells, table, roles, "labels", "times")
    table, empty_cells = _sorted(table, roles), options.get("empty_cells", "refuse")
    is_final = final_rows(cells.source, table, roles, table[roles["actions"]].to_numpy())
    needed = (*_NEEDED, *FLAGS) if empty_cells == "refuse" else FLAGS
    _check_filled(cells, table[~is_final] if is_final.any() else table, roles, *needed)
    marks = Marks(cells.source, table.index.to_numpy(), table, roles, is_final)
    if "times" in roles and "one_step" not in options:
        marks.cuts |= _gaps(table[roles["times"][0]], marks.any_ends[:-1], options.get("max_gap"), cells.source)
    following, jumps = None, np.zeros(len(table), bool)
    if later := next_names(seen, roles["next observations"]):
        jumps = jumps_in(table[[*later]].to_numpy(), table[[*later.values()]].to_numpy())
        if len(later) == len(seen):
            following = table[[*later.values()]].set_axis(seen, axis=1)
        elif jumps.mean() > 0.5:  # Such as the next waypoint, which is not the waypoint of the next row.
            jumps[:], roles["next observations"] = False, []
    elif is_final.any() and not marks.cuts.any():
        following = table[seen].shift(-1)
    fields, is_kept = marks.fields(jumps, options)
    ends = last_rows(fields)
    if empty_cells == "previous":
        table[seen + roles["actions"]] = table[seen + roles["actions"]].groupby(np.cumsum(ends) - ends).ffill()
    holes = table[[name for role in _NEEDED for name in roles[role]]].isna()
    if (is_hole := holes.any(axis=1).to_numpy() & is_kept).any():
        if not (is_kept := is_kept & ~is_hole).any():
            raise InputError(f"Every row of {cells.source} has an empty cell. Leave out a column that is never filled.")
        warnings.warn(
            f"{is_hole.sum():,} of the {len(table):,} rows of {cells.source} are left out, for these empty cells: "
            f"{holes.sum()[holes.any()].to_dict()}. {(ends & is_hole).sum():,} of those end an episode, whose outcome "
            "is then lost. Where an empty cell stands for 0, fill that in.",
            stacklevel=1,
        )
        fields["truncations"] |= np.append(is_hole[1:], False) & ~fields["terminations"]
    if not is_kept.all():
        table, fields = table[is_kept], {name: values[is_kept] for name, values in fields.items()}
    if following is None:
        return table, (), fields
    # After a termination, an empty next observation does no harm.
    finals = following[is_kept][last_rows(fields)].fillna(table[seen][fields["terminations"]])
    return table, () if finals.isna().any(axis=None) else finals, fields


def _check_filled(cells: Cells, table: Any, roles: dict[str, list[str]], *checked: str) -> None:
    for role, name in named(roles, checked):
        if table[name].hasnans:
            advice = '. To leave out or fill such rows, give empty_cells="skip" or "previous"' * (role in _NEEDED)
            raise cells.error(table[name].isna().idxmax(), name, role, f"be filled in{advice}")


def _sorted(table: Any, roles: dict[str, list[str]]) -> Any:
    """Sorts the rows by any times within each label. Without labels, the time may begin again with each episode."""
    if "times" not in roles:
        return table
    time, flagged = roles["times"][0], table[[name for role in FLAGS for name in roles[role]]].any(axis=1).to_numpy()
    if not roles["labels"] and ((np.diff(table[time]) > 0) | flagged[:-1] | flagged[1:]).all():
        return table
    table = table.sort_values(time, kind="stable")
    return table.iloc[pd.factorize(table[roles["labels"][0]])[0].argsort(kind="stable")] if roles["labels"] else table


def _gaps(times: Any, ends: np.ndarray, max_gap: Any, source: str) -> np.ndarray:
    """Returns the rows after which steps are missing, by their times."""
    intervals = np.diff(times)
    if len(twice := np.flatnonzero((intervals == 0) & ~ends)):
        raise InputError(
            f"In {source}, rows {times.index[twice[0]]} and {times.index[twice[0] + 1]} have the same {times.name!r}. "
            "Delete a repeated row, give local times their offset from UTC, or name an episode_column for machines."
        )
    if max_gap is not None or ends.all():
        return np.append((intervals > real_number("max_gap", max_gap or 0)) & ~ends, False)
    within, many = intervals[~ends], max(5, 0.05 * len(times))
    limit, ticks = _USUAL_GAP * np.median(within), within / np.quantile(within, 0.25, method="lower")
    is_on_a_clock = np.mean(abs(ticks - np.maximum(ticks.round(), 1)) < 0.25) > 0.75
    if (within > limit).sum() > many and not is_on_a_clock:
        limit = _IRREGULAR_GAP * np.median(within)
    if (cuts := np.append((intervals > limit) & ~ends, False)).sum() > many:
        gaps = f"{cuts.sum():,} of the {len(cuts):,} rows of {source} are followed by a gap of over {limit:g}"
        warnings.warn(f"{gaps}, which truncates the episode. max_gap sets that limit.", stacklevel=1)
    return cuts


def _encoded(part: Part, table: Any, cells: Cells, given: words.Words) -> np.ndarray:
    """Gives each word of an observation a 0 or 1, or keeps the word's number if the space has room only for that."""
    leaf, features = part.leaf, []
    for place, (name, column) in enumerate(table.items()):
        values, its_words = column.to_numpy()[:, None], cells.words.get(name, [])
        if len(its_words) > MOST_WORDS:
            raise InputError(f"In {cells.source}, {name!r} has over {MOST_WORDS:,} different words. Leave it out.")
        if not its_words or leaf is None or leaf.size != table.shape[1]:
            features.append(values == np.arange(len(its_words)) if its_words else values)
        elif name in given:
            features.append(values + (leaf.low.flat[place] if leaf.branches else 0))
        else:
            raise InputError(
                f"In {cells.source}, {name!r} holds the words {its_words[:30]}, but {leaf} has a number there. "
                "Give their order to tfrl.Episodes.load as observation_words."
            )
    return np.hstack(features, dtype="float64")


def _shaped(part: Part, values: np.ndarray, table: Any, cells: Cells, *, check: bool) -> np.ndarray:
    """Shapes the values for the part's space, if it has one. With `check`, refuses what a space of integers lacks."""
    if (leaf := part.leaf) is None:
        is_choice = values.shape[1] == 1 and (values % 1 == 0).all() and (abs(values) < 2**53).all()
        return values[:, 0].astype("int64") if is_choice else values
    if values.shape[1] != leaf.size:
        raise InputError(
            f"{part.keyword}={part.selector!r} matches {table.shape[1]} columns of {cells.source}, {[*table][:30]}, "
            f"but {leaf} takes {leaf.size}. Name the right ones. A column of words takes one for each word."
        )
    if check and leaf.dtype.kind != "f":
        low, high = leaf.low.ravel(), leaf.high.ravel()
        if part.keyword.startswith("observation") and leaf.kind == "Box" and leaf.dtype.kind != "b":
            low, high = np.array(np.iinfo(leaf.dtype).min), np.array(np.iinfo(leaf.dtype).max)  # It may be exceeded.
        for step, place in np.argwhere((values % 1 != 0) | (values < low) | (values > high))[:1]:
            raise cells.error(table.index[step], table.columns[min(place, table.shape[1] - 1)], "", f"be in {leaf}")
    return values.reshape(-1, *leaf.shape)
