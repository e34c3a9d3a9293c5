"""A log with one row a step, and a column for each number."""

import collections
import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from tfrl.core import InputError, Leaf, Nest, Spaces
from tfrl.core.nests import leaves_of, map_nest
from tfrl.episodes import words
from tfrl.episodes.bounds import Origin
from tfrl.episodes.notes import Notes
from tfrl.episodes.numerals import marks_of
from tfrl.episodes.table_cells import Cells, Columns, read_cells
from tfrl.episodes.table_frames import FrameTable
from tfrl.episodes.table_layout import Header, Layout, Selector
from tfrl.episodes.table_marks import AMOUNTS, Marks, find_marks, marked_ends, read_marks
from tfrl.episodes.table_rows import EMPTY_CELLS, arranged
from tfrl.episodes.table_text import TextTable
from tfrl.episodes.table_words import holds_words, read_words

MOST_WORDS = 1000
"""In a column of observations. More are likely to be names or notes, and each takes a feature."""


@dataclasses.dataclass(frozen=True)
class _Wanted:
    """The columns of one leaf."""

    keyword: str
    selector: Selector
    leaf: Leaf | None


def read(
    table: TextTable | FrameTable, spaces: Spaces | None, given: dict[str, Any], check_actions: bool
) -> tuple[dict[str, Any], Notes]:
    """Returns the arguments of `Episodes`. `given` has those keywords of its `load` that the caller set."""
    _check_options(given)
    observations, actions = (
        _wanted(f"{name}_columns", given.get(f"{name}_columns", default), spaces and getattr(spaces, name).structure)
        for name, default in (("observation", "obs*"), ("action", "action*"))
    )
    wanted = leaves_of((observations, actions))
    names, order = words.names_of(actions, spaces), words.checked(given.get("action_words"), actions, spaces)
    layout = table.layout([(each.keyword, each.selector) for each in wanted])
    header = layout.header
    if spaces and (known := spaces.columns):
        observations, actions = map_nest(lambda each: _in_order(each, header, known), (observations, actions))
        wanted = leaves_of((observations, actions))
    steps = [column for each in wanted for column in header.find(each.selector)]
    marks = find_marks(layout, given, steps, table.name)
    _check_distinct(header, [*steps, *marks.columns.values()])
    layout = table.without_units(layout, [*steps, *marks.columns.values()])
    seen = [column for each in leaves_of(observations) for column in header.find(each.selector)]
    categories = _categories(layout, seen, given.get("observation_words") or (spaces and spaces.observation_words))
    texts = list(categories)
    for each, name in zip(leaves_of(actions), leaves_of(names), strict=True):
        found = header.find(each.selector)
        if not (each.leaf and each.leaf.kind == "Box") and holds_words(layout, found, order.get(name)):
            texts += found
    cells, cuts = _cells(table, layout, steps, texts, marks, given)

    found_words: words.Words = {}
    category_words: words.Words = {}
    places: dict[int, list[str]] = {}

    def observation(each: _Wanted) -> np.ndarray:
        features, places[id(each)] = [], []
        for column in (columns := header.find(each.selector)):
            if column in categories:
                values, its_words = _category(cells, column, categories[column], each.leaf, columns)
                category_words.update({header.names[column]: its_words} if its_words else {})
            else:
                values = cells.numbers.pop(column)[:, None]
            features.append(values)
            places[id(each)] += [header.names[column]] * values.shape[1]
        return _leaf(each, cells, np.hstack(features), check=True, may_exceed=True)

    def action(each: _Wanted, name: str) -> np.ndarray:
        if (columns := header.find(each.selector))[0] not in texts:
            return _leaf(each, cells, np.stack([*map(cells.numbers.pop, columns)], axis=1), check=check_actions)
        values, its_words = read_words(cells, columns, order.get(name), "action")
        if its_words:
            found_words[name] = its_words
        result = _leaf(each, cells, values, check=check_actions and not its_words)
        return result.astype("int64") if its_words else result

    fields = read_marks(marks, cells, cuts)
    fields |= {"observations": map_nest(observation, observations), "actions": map_nest(action, actions, names)}
    notes = Notes(
        not found_words.keys() <= order.keys(),
        not given.keys() & {"reward_column", "cost_column"},
        Origin(table.name, cells.rows, map_nest(lambda each: places[id(each)], observations)),
        category_words or None,
        [header.names[column] for column in steps],
    )
    return fields | {"action_words": found_words}, notes


def _in_order(wanted: _Wanted, header: Header, known: list[str]) -> _Wanted:
    """Puts the columns that a pattern matches in the order in which an agent has learned from them."""
    places = {words.folded(name): place for place, name in enumerate(known)}
    names = [header.names[column] for column in header.find(wanted.selector)]
    if not isinstance(wanted.selector, str) or not places.keys() >= {*map(words.folded, names)}:
        return wanted
    ordered = sorted(names, key=lambda name: places[words.folded(name)])
    return wanted if ordered == names else dataclasses.replace(wanted, selector=ordered)


def _check_options(given: dict[str, Any]) -> None:
    for name, choices in ("decimal", (".", ",")), ("empty_cells", EMPTY_CELLS):
        if given.get(name, choices[0]) not in choices:
            raise InputError(f"{name} is {given[name]!r}, but must be {' or '.join(map(repr, choices))}.")
    if "max_gap" in given and "time_column" not in given:
        raise InputError("max_gap is a limit on the time between rows. Give time_column too.")


def _cells(
    table: TextTable | FrameTable,
    layout: Layout,
    steps: list[int],
    texts: list[int],
    marks: Marks,
    given: dict[str, Any],
) -> tuple[Cells, np.ndarray]:
    """Reads the columns of the `steps` and the marks. Returns them in order, and after which rows steps are missing."""
    time, label, empty = marks.columns.get("times"), marks.columns.get("episodes"), given.get("empty_cells", "refuse")
    has_dates = time is not None and not all(map(marks_of, layout.cells([time])))
    fields = {column: field for field, column in marks.columns.items()} | marks.twins
    texts = [*texts, *(each for each in fields if fields[each] == "episodes" or (each == time and has_dates))]
    numbers = [column for column in (*steps, *fields) if column not in texts]
    doubts = {}
    try:
        decimal = given.get("decimal") or table.decimal(layout, numbers)
    except InputError as error:  # The error then says how to leave an optional column out.
        decimal = table.decimal(layout, [each for each in numbers if each not in marks.optional])
        doubts = {column: error for column, field in fields.items() if field in AMOUNTS}
    may_be_empty = [] if empty == "refuse" else [*steps, *(each for each in fields if fields[each] in AMOUNTS[:2])]
    columns = Columns(numbers, texts, marks.optional, may_be_empty)
    cells = read_cells(table.chunks(layout, numbers, texts, decimal), table.name, layout.header, decimal, columns)
    cells.faults.update(doubts)
    return arranged(cells, time, label, marked_ends(marks, cells), steps * (empty == "previous"), given.get("max_gap"))


def _categories(layout: Layout, columns: list[int], given: Any) -> dict[int, list[str] | None]:
    """Returns those of the observations' columns that hold words, with any order that those have already."""
    known: dict[int, list[str]] = {}
    for name, its_words in given.items() if isinstance(given, Mapping) else [(None, given)] * bool(given):
        found = layout.header.find(name) if isinstance(name, str) else []
        if len(found) != 1 or found[0] not in columns:
            raise InputError(f"observation_words is {given!r}, but must map columns of the observation to words.")
        known[found[0]] = words.checked_list("observation_words", its_words)
    return {each: known.get(each) for each in columns if each in known or holds_words(layout, [each], None)}


def _category(
    cells: Cells, column: int, given: list[str] | None, leaf: Leaf | None, columns: list[int]
) -> tuple[np.ndarray, list[str] | None]:
    """Returns a 0 or 1 for each word, or the word's number if the space has room only for that. Flags have no words."""
    name, count = cells.header.names[column], len(cells.texts[column].distinct)
    if count > MOST_WORDS:
        raise InputError(
            f"In {cells.source}, {name!r} has {count:,} different words, over {MOST_WORDS:,}. Leave it out."
        )
    values, its_words = read_words(cells, [column], given, "observation")
    if its_words is None:
        return values, None
    if leaf is None or leaf.size != len(columns):
        return (values == np.arange(len(its_words))).astype("float64"), its_words
    if not given:
        raise InputError(
            f"In {cells.source}, {name!r} holds the words {its_words[:30]}, but {leaf} has a number there. "
            "Give their order to tfrl.Episodes.load as observation_words."
        )
    return values + (leaf.low.flat[columns.index(column)] if leaf.branches else 0), its_words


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


def _leaf(wanted: _Wanted, cells: Cells, values: np.ndarray, *, check: bool, may_exceed: bool = False) -> np.ndarray:
    """`check` refuses what a space of integers lacks. With `may_exceed`, a Box takes all that its dtype can hold."""
    columns, leaf = cells.header.find(wanted.selector), wanted.leaf
    if leaf is None:
        is_choice = values.shape[1] == 1 and (values % 1 == 0).all() and (abs(values) < 2**31).all()
        return values[:, 0].astype("int64") if is_choice else values
    if values.shape[1] != leaf.size:
        names = [cells.header.names[column] for column in columns]
        raise InputError(
            f"{wanted.keyword}={wanted.selector!r} matches {len(columns)} columns of {cells.source}, {names[:30]}, "
            f"but {leaf} takes {leaf.size}. Name the right ones. A column of words takes one for each word."
        )
    if check and leaf.dtype.kind != "f":
        low, high = leaf.low.ravel(), leaf.high.ravel()
        if may_exceed and leaf.kind == "Box" and leaf.dtype.kind != "b":
            low, high = np.array(np.iinfo(leaf.dtype).min), np.array(np.iinfo(leaf.dtype).max)
        if len(bad := np.argwhere((values % 1 != 0) | (values < low) | (values > high))):
            step, place = bad[0]
            raise cells.error(step, columns[min(place, len(columns) - 1)], f"{values[step, place]:g}", f"be in {leaf}")
    return values.reshape(-1, *leaf.shape)
