"""A CSV or TSV log, with one row a step."""

import collections
import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tfrl.episodes.nests import leaves_of, map_nest
from tfrl.episodes.table_cells import Cells, read_cells
from tfrl.episodes.table_layout import Header, Selector, find_decimal, find_layout
from tfrl.errors import InputError
from tfrl.spaces import Leaf, Nest, Spaces

DEFAULTS = {
    "observation_columns": "obs*",
    "action_columns": "action*",
    "episode_column": "episode",
    "termination_column": "terminated",
    "truncation_column": "truncated",
    "reward_column": None,
}


@dataclasses.dataclass(frozen=True)
class _Wanted:
    """The columns of one leaf."""

    keyword: str
    selector: Selector
    leaf: Leaf | None


def read(path: Path, spaces: Spaces | None, given: dict[str, Any], decimal: str | None) -> dict[str, Nest]:
    """`given` has the keywords of `DEFAULTS` that the caller set. A single column that was not named may be absent."""
    if decimal not in (None, ".", ","):
        raise InputError(f"decimal is {decimal!r}, but must be '.' or ','.")
    selectors, source = DEFAULTS | given, str(path)
    nests = {
        f"{name}s": _wanted(
            f"{name}_columns", selectors.pop(f"{name}_columns"), spaces and getattr(spaces, name).structure
        )
        for name in ("observation", "action")
    }
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        layout = find_layout(file, source, [(each.keyword, each.selector) for each in leaves_of(nests)])
        header = layout.header
        singles = {name: _single(header, name, selector, name in given) for name, selector in selectors.items()}
        if only_done := singles["termination_column"] is None:
            done = header.find("done") or header.find("dones")
            singles["termination_column"] = next((each for each in done if each not in singles.values()), None)
        columns = [column for each in leaves_of(nests) for column in header.find(each.selector)]
        _check_distinct(header, [*columns, *(column for column in singles.values() if column is not None)])
        label = singles.pop("episode_column")
        columns += [column for column in singles.values() if column is not None]
        file.seek(0)
        cells = read_cells(file, source, header, columns, label, decimal or find_decimal(layout, columns, source))

    fields = map_nest(lambda each: _leaf(each, header, cells, source), nests)
    terminations, truncations = (
        _flags(singles[f"{end}_column"], header, cells, source) for end in ("termination", "truncation")
    )
    if only_done:
        terminations &= ~truncations
    if cells.labels is not None:
        last, flagged = _label_ends(cells.labels, cells.rows, source), terminations | truncations
        if len(twice := np.flatnonzero(flagged[:-1] & flagged[1:] & ~last[:-1])):
            raise InputError(
                f"In {source}, row {cells.rows[twice[0]]} and the next both end the same episode. "
                "Mark only an episode's last row as terminated or truncated."
            )
        truncations |= last & ~terminations
    rewards = None if singles["reward_column"] is None else cells.numbers[singles["reward_column"]]
    return {**fields, "rewards": rewards, "terminations": terminations, "truncations": truncations}


def _wanted(keyword: str, selector: Any, structure: Nest | None) -> Nest:
    """Pairs the selectors with the leaves of a space, if there is one."""
    if isinstance(structure, dict | tuple):
        keys = list(structure) if isinstance(structure, dict) else list(range(len(structure)))
        parts = (
            dict(enumerate(selector))
            if isinstance(structure, tuple) and isinstance(selector, list | tuple)
            else selector
        )
        by_name = {str(key): part for key, part in parts.items()} if isinstance(parts, Mapping) else {}
        if keys and by_name.keys() != set(map(str, keys)):
            raise InputError(
                f"{keyword} is {selector!r}, but the space has the parts {keys}. Give tfrl.Episodes.load a mapping "
                "from each of those keys to its columns."
            )
        found = {key: _wanted(f"{keyword}[{key!r}]", by_name[str(key)], structure[key]) for key in keys}
        return found if isinstance(structure, dict) else tuple(found.values())
    if structure is None and isinstance(selector, Mapping):
        return {key: _wanted(f"{keyword}[{key!r}]", part, None) for key, part in selector.items()}
    if (
        not selector
        or not isinstance(selector, str | list | tuple)
        or not all(isinstance(name, str) for name in selector)
    ):
        raise InputError(
            f"{keyword} is {selector!r}, but must be a column's name, a pattern such as 'obs*', or a list."
        )
    return _Wanted(keyword, selector, structure)


def _single(header: Header, keyword: str, selector: Any, named: bool) -> int | None:
    columns = header.find(selector) if isinstance(selector, str) else []
    if len(columns) > 1 or (named and not columns):
        raise InputError(f"{keyword} is {selector!r}, but must match exactly one of the columns {header.names[:30]}.")
    return next(iter(columns), None)


def _check_distinct(header: Header, columns: list[int]) -> None:
    name, count = collections.Counter(header.names[column].casefold() for column in columns).most_common(1)[0]
    if count > 1:
        raise InputError(
            f"The column {name!r} is in the header twice, or is chosen twice. Rename it, or narrow the patterns."
        )


def _leaf(wanted: _Wanted, header: Header, cells: Cells, source: str) -> np.ndarray:
    columns, leaf = header.find(wanted.selector), wanted.leaf
    values = np.stack([cells.numbers.pop(column) for column in columns], axis=1)
    if leaf is None:
        is_choice = len(columns) == 1 and (values % 1 == 0).all() and (abs(values) < 2**31).all()
        return values[:, 0].astype("int64") if is_choice else values
    names = [header.names[column] for column in columns]
    if len(columns) != leaf.size:
        raise InputError(
            f"{wanted.keyword}={wanted.selector!r} matches {len(columns)} columns of {source}, {names[:30]}, but "
            f"{leaf} takes {leaf.size}. Name the right ones."
        )
    if leaf.dtype.kind != "f":
        bad = (values % 1 != 0) | (values < leaf.low.ravel()) | (values > leaf.high.ravel())
        _refuse(bad, values, names, cells.rows, source, f"be in {leaf}")
    return values.reshape(-1, *leaf.shape)


def _flags(column: int | None, header: Header, cells: Cells, source: str) -> np.ndarray:
    if column is None:
        return np.zeros(len(cells.rows), bool)
    values = cells.numbers[column][:, None]
    _refuse((values != 0) & (values != 1), values, [header.names[column]], cells.rows, source, "be true or false")
    return values[:, 0] == 1


def _refuse(bad: np.ndarray, values: np.ndarray, names: list[str], rows: np.ndarray, source: str, rule: str) -> None:
    if bad.any():
        step, place = np.argwhere(bad)[0]
        raise InputError(
            f"In {source}, row {rows[step]}, column {names[place]!r} is {values[step, place]:g}, but must {rule}."
        )


def _label_ends(labels: np.ndarray, rows: np.ndarray, source: str) -> np.ndarray:
    """Labels are numbered as they first appear, so a lower one has been seen before."""
    if len(back := np.flatnonzero(np.diff(labels) < 0)):
        raise InputError(
            f"In {source}, row {rows[back[0] + 1]} returns to an episode that had ended. Sort the rows by episode and "
            "step, and give each episode a name of its own."
        )
    return np.append(np.diff(labels) > 0, True)
