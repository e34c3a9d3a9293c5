"""A CSV or TSV log, with one row a step."""

import collections
import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tfrl.episodes import words
from tfrl.episodes.bounds import Origin
from tfrl.episodes.nests import leaves_of, map_nest
from tfrl.episodes.notes import Notes
from tfrl.episodes.table_cells import Cells, read_cells
from tfrl.episodes.table_layout import Header, Selector, find_decimal, find_layout, without_units
from tfrl.episodes.table_marks import find_marks, read_marks
from tfrl.episodes.table_words import holds_words, read_words
from tfrl.errors import InputError
from tfrl.spaces import Leaf, Nest, Spaces


@dataclasses.dataclass(frozen=True)
class _Wanted:
    """The columns of one leaf."""

    keyword: str
    selector: Selector
    leaf: Leaf | None


def read(
    path: Path, spaces: Spaces | None, given: dict[str, Any], *, check_actions: bool
) -> tuple[dict[str, Any], Notes]:
    """Returns the arguments of `Episodes`. `given` has those keywords of its `load` that the caller set."""
    if (decimal := given.get("decimal")) not in (None, ".", ","):
        raise InputError(f"decimal is {decimal!r}, but must be '.' or ','.")
    observations, actions = (
        _wanted(f"{name}_columns", given.get(f"{name}_columns", default), spaces and getattr(spaces, name).structure)
        for name, default in (("observation", "obs*"), ("action", "action*"))
    )
    source, wanted = str(path), leaves_of((observations, actions))
    names, order = words.names_of(actions, spaces), words.checked(given.get("action_words"), actions, spaces)
    # Escaped bytes keep texts apart that differ only in a character of another encoding.
    with path.open(encoding="utf-8-sig", errors="backslashreplace") as file:
        layout = find_layout(file, source, [(each.keyword, each.selector) for each in wanted])
        header = layout.header
        columns = [column for each in wanted for column in header.find(each.selector)]
        marks = find_marks(header, given, columns, source)
        columns += marks.columns.values()
        _check_distinct(header, columns)
        layout = without_units(layout, columns)
        texts = [marks.columns["episodes"]] if "episodes" in marks.columns else []
        for each, name in zip(leaves_of(actions), leaves_of(names), strict=True):
            found = header.find(each.selector)
            if not (each.leaf and each.leaf.kind == "Box") and holds_words(layout, found, order.get(name)):
                texts += found
        numbers = [column for column in columns if column not in texts]
        doubts = {}
        try:
            decimal = decimal or find_decimal(layout, file, numbers, source)
        except InputError as error:  # A doubt about an optional column costs only that column.
            decimal = find_decimal(layout, file, [each for each in numbers if each not in marks.optional], source)
            doubts = {column: error for field, column in marks.columns.items() if field == "rewards"}
        file.seek(0)
        cells = read_cells(file, source, layout, decimal, numbers=numbers, texts=texts, optional=marks.optional)
    cells.faults.update(doubts)

    found_words: words.Words = {}

    def action(each: _Wanted, name: str) -> np.ndarray:
        if (columns := header.find(each.selector))[0] not in texts:
            return _leaf(each, cells, check=check_actions)
        values, its_words = read_words(cells, columns, order.get(name))
        if its_words:
            found_words[name] = its_words
        cells.numbers.update(zip(columns, values.T, strict=True))
        result = _leaf(each, cells, check=check_actions and not its_words)
        return result.astype("int64") if its_words else result

    fields = read_marks(marks, cells) | {
        "observations": map_nest(lambda each: _leaf(each, cells, check=True, may_exceed=True), observations),
        "actions": map_nest(action, actions, names),
    }
    places = map_nest(lambda each: [header.names[column] for column in header.find(each.selector)], observations)
    notes = Notes(
        not found_words.keys() <= order.keys(), "reward_column" not in given, Origin(source, cells.rows, places)
    )
    return fields | {"action_words": found_words}, notes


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


def _check_distinct(header: Header, columns: list[int]) -> None:
    name, count = collections.Counter(header.names[column].casefold() for column in columns).most_common(1)[0]
    if count > 1:
        raise InputError(
            f"The column {name!r} is in the header twice, or is chosen twice. Rename it, or narrow the patterns."
        )


def _leaf(wanted: _Wanted, cells: Cells, *, check: bool, may_exceed: bool = False) -> np.ndarray:
    """`check` refuses what a space of integers lacks. With `may_exceed`, a Box takes all that its dtype can hold."""
    columns, leaf = cells.header.find(wanted.selector), wanted.leaf
    values = np.stack([cells.numbers.pop(column) for column in columns], axis=1)
    if leaf is None:
        is_choice = len(columns) == 1 and (values % 1 == 0).all() and (abs(values) < 2**31).all()
        return values[:, 0].astype("int64") if is_choice else values
    if len(columns) != leaf.size:
        names = [cells.header.names[column] for column in columns]
        raise InputError(
            f"{wanted.keyword}={wanted.selector!r} matches {len(columns)} columns of {cells.source}, {names[:30]}, "
            f"but {leaf} takes {leaf.size}. Name the right ones."
        )
    if check and leaf.dtype.kind != "f":
        low, high = leaf.low.ravel(), leaf.high.ravel()
        if may_exceed and leaf.kind == "Box" and leaf.dtype.kind != "b":
            low, high = np.array(np.iinfo(leaf.dtype).min), np.array(np.iinfo(leaf.dtype).max)
        if len(bad := np.argwhere((values % 1 != 0) | (values < low) | (values > high))):
            step, place = bad[0]
            raise cells.error(step, columns[place], f"{values[step, place]:g}", f"be in {leaf}")
    return values.reshape(-1, *leaf.shape)
