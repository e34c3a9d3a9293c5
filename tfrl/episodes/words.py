"""Choices that have names, such as heat, off and cool."""

import itertools
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tfrl.core import InputError, Leaf, Nest, Space, Spaces
from tfrl.core.nests import leaves_of, map_nest

Words: TypeAlias = dict[str, list[str]]
"""For the tensor name of each action that has words, those in the order of its choices."""
_ANY_LEAF = Leaf("Box", np.zeros(()), np.zeros(()))


class Numbering(NamedTuple):
    """How words became numbers: from a space's first choice, or without spaces from 0."""

    words: Words
    spaces: Spaces | None
    guessed: bool = False
    """Whether the order is merely alphabetical, which will not do for spaces that number their choices already."""

    @property
    def is_shifted(self) -> bool:
        """Whether some choices do not start at 0, so that their numbers need the spaces to mean the right words."""
        return bool(self.spaces and any(leaf.branches and leaf.low.any() for leaf in self.spaces.action.leaves))


def folded(word: str) -> str:
    """Returns what two spellings of one word have in common."""
    return " ".join(unicodedata.normalize("NFKC", word).casefold().split()).removesuffix(".")


def alphabetical(spellings: Iterable[str]) -> list[str]:
    """Keeps one spelling of each word, the lower-case one if there is one."""
    chosen = {folded(word): word for word in sorted(spellings, key=lambda word: (word == folded(word), word))}
    return [chosen[key] for key in sorted(chosen)]


def names_of(actions: Nest, spaces: Spaces | None) -> Nest:
    """Returns the tensor name in the place of each leaf."""
    space = spaces.action if spaces else Space("action", map_nest(lambda _: _ANY_LEAF, actions))
    return space.unflatten(space.tensor_names)


def checked(given: Any, actions: Nest, spaces: Spaces | None) -> Words:
    """Takes `action_words` from a caller: a mapping, or a list if the action has one part."""
    if given is None:
        return {}
    names = leaves_of(names_of(actions, spaces))
    if not (given.keys() <= set(names) if isinstance(given, Mapping) else len(names) == 1):
        raise InputError(f"action_words is {given!r}, but must map some of the action's parts, {names}, to words.")
    words = dict(given) if isinstance(given, Mapping) else {names[0]: given}
    return {name: checked_list("action_words", each) for name, each in words.items()}


def checked_list(keyword: str, given: Any) -> list[str]:
    is_text = isinstance(given, list | tuple) and all(isinstance(word, str) and word.strip() for word in given)
    if not is_text or not given or len(set(map(folded, given))) < len(given):
        raise InputError(f"{keyword} has {given!r}, but needs a list of different words, one for each choice.")
    return [word.strip() for word in given]


def check_choices(actions: Nest, numbering: Numbering) -> None:
    """Refuses words that are not one for each choice."""

    def check(name: str, values: np.ndarray) -> None:
        if (words := numbering.words.get(name)) is not None:
            places = values - _first_choice(name, numbering)
            if len(stray := np.flatnonzero(~np.isin(places, range(len(words))))):
                raise InputError(f"{name} holds {values.flat[stray[0]]}, which action_words, {words}, has no word for.")

    if numbering.words:
        map_nest(check, names_of(actions, numbering.spaces), actions)


def renumbered(actions: Nest, old: Numbering, new: Numbering) -> Nest:
    """Returns the same choices by their new numbers."""

    def convert(values: np.ndarray, name: str) -> np.ndarray:
        if name not in old.words:
            return values
        known = list(map(folded, new.words[name]))
        places = (values - _first_choice(name, old)).astype("int64")
        for word in (old.words[name][place] for place in np.unique(places)):
            if folded(word) not in known:
                raise InputError(f"The episodes' {name} has the word {word!r}, but {new.words[name]} lacks it.")
        numbers = np.array([known.index(key) if key in known else 0 for key in map(folded, old.words[name])])
        if old.spaces and old.spaces.mask and (numbers != np.arange(len(numbers))).any():
            raise InputError(f"The episodes' mask has the order {old.words[name]}, not {new.words[name]}. Keep that.")
        return (numbers[places] + _first_choice(name, new)).astype(values.dtype)

    return map_nest(convert, actions, names_of(actions, old.spaces)) if old.words else actions


def with_numerals(actions: Nest, old: Numbering, given: Words, spaces: Spaces | None) -> tuple[Nest, Numbering]:
    """Returns the actions with numbers such as 1002 replaced by their places, where the given words are those."""
    found: Words = {}

    def convert(values: np.ndarray, name: str) -> np.ndarray:
        numbers = np.array([int(word) for word in given.get(name, []) if re.fullmatch(r"-?\d{1,18}", word)])
        if name in old.words or len(numbers) < len(given.get(name, [""])) or not np.isin(values, numbers).all():
            return values
        found[name], order = given[name], numbers.argsort()
        return order[np.searchsorted(numbers, values, sorter=order)]

    actions = map_nest(convert, actions, names_of(actions, spaces))
    return actions, old._replace(words=old.words | found)


def settled(old: Numbering, spaces: Spaces | None, given: Words) -> Numbering:
    """Returns the numbering for these spaces and this order. A space's choices are never guessed."""
    new = Numbering(old.words | given, spaces or old.spaces)
    guessed = {name: words for name, words in old.words.items() if old.guessed and name not in given}
    if new.spaces is None:
        return new._replace(guessed=bool(guessed))
    for name, words in guessed.items():
        _first_choice(name, new)  # A wrong count of words is the more telling fault.
        raise InputError(
            f"The episodes' {name} has the words {words[:30]}, but nothing says which choice of {new.spaces.action} "
            "each one is. Give them in the order of the choices to tfrl.Episodes.load as action_words, or with "
            "--action-words."
        )
    return new


def joined(parts: Sequence[Numbering]) -> Numbering:
    """Returns one numbering for all parts. An order that was given goes before one that was guessed."""
    words, guessed = {}, False
    for name in dict.fromkeys(name for part in parts for name in part.words):
        lists = [part.words[name] for part in parts if name in part.words]
        ordered = next((part.words[name] for part in parts if name in part.words and not part.guessed), [])
        known = set(map(folded, ordered))
        words[name] = [*ordered, *(word for word in alphabetical(itertools.chain(*lists)) if folded(word) not in known)]
        guessed |= len(words[name]) > len(ordered)
        if len(lists) < len(parts) and words[name] != ordered:
            raise InputError(
                f"Some episodes have the words {words[name]} for {name}, and others have numbers. "
                "Load them with action_words, which says what number each word has."
            )
    return Numbering(words, next((part for part in parts if words and part.is_shifted), parts[0]).spaces, guessed)


def check_names(ours: Any, known: Any) -> None:
    """Refuses the same words or the same columns in another order. Each side is the `Notes` of steps, or `Spaces`."""
    words = [
        {folded(name): [*map(folded, each)] for name, each in (side.observation_words or {}).items()}
        for side in (ours, known)
    ]
    if all(words) and words[0] != words[1]:
        raise InputError(
            f"These observations have the words {ours.observation_words}, but the others have "
            f"{known.observation_words}. Read the table again with those as observation_words, or with the "
            "agent's spaces."
        )
    first, second = ([*map(folded, side.columns or [])] for side in (ours, known))
    if [name for name in first if name in second] != [name for name in second if name in first]:
        raise InputError(
            f"These episodes have the columns {ours.columns}, but the others have them in the order "
            f"{known.columns}. Read the table again with the agent's spaces, or list the columns in that order."
        )


def _first_choice(name: str, numbering: Numbering) -> np.ndarray:
    if numbering.spaces is None:
        return np.zeros((), "int64")
    space, words = numbering.spaces.action, numbering.words[name]
    leaf = dict(zip(space.tensor_names, space.leaves, strict=True)).get(name)
    if leaf is None or leaf.kind == "Box":
        raise InputError(f"The episodes' {name} has the words {words[:30]}, but {space} has no such choices.")
    if (counts := set(leaf.branches or [2])) != {len(words)}:
        advice = "Correct any misspelt word, and list a word for every choice in action_words (--action-words)."
        if len(counts) > 1 or (leaf.size > 1 and len(words) > max(counts)):
            advice = "The columns of one part share their words. For others, make the space a Tuple or Dict."
        raise InputError(
            f"There are {len(words)} words for {name}, {words[:30]}, but {leaf} has "
            f"{' or '.join(map(str, sorted(counts)))} choices, so their numbers are in doubt. {advice}"
        )
    first = leaf.low.astype("int64")
    return first.reshape(()) if first.size == 1 else first
