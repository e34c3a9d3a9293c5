"""Finding the role of each column of a table, or array of an `.npz` file, from its name and the caller's keywords."""

import collections
import dataclasses
import functools
import re
import unicodedata
from collections.abc import Iterable, Mapping
from typing import Any

from tfrl.core import InputError, Leaf, Nest, Spaces
from tfrl.core.nests import leaves_of
from tfrl.core.text import TextLeaf


def letters(name: str) -> str:
    """Returns a name in lower case, without spaces or punctuation."""
    return "".join(filter(str.isalnum, name)).casefold()


SPELLINGS = {
    "rewards": "rewards reward rews rew next.reward",
    "costs": "cost costs",
    "probabilities": "probability action_probability action_prob action_probs propensity propensity_score pscore",
    "log_probs": "log_probs log_prob action_log_prob action_log_probs action_logp",
    "labels": "episode episode_id episode_ids episode_index episode_idx episode_num eps_id traj_id trajectory_id",
    "terminations": "terminated terminateds terminations terminals terminal termination is_terminal is_terminated",
    "truncations": "truncated truncateds truncations timeouts timeout truncation is_truncated TimeLimit.truncated",
    "dones": "done dones next.done is_done episode_done not_done not_dones",
    "starts": "episode_starts episode_start is_first",
    "lasts": "is_last episode_ends episode_end episode_terminals dones_float",
    "lengths": "episode_lengths ep_lengths traj_lengths",
    "counters": "step timestep step_index frame_index transition_number",
    "envs": "env_id env_idx env_index agent_index",
}
"""The names that other programs use for each role."""
ROLES = {letters(name): role for role, names in SPELLINGS.items() for name in names.split()}
AMOUNTS = "rewards", "costs", "probabilities", "log_probs"
KEYWORDS = {f"{name}_column": f"{name}s" for name in ("reward", "cost", "termination", "truncation", "time")}
KEYWORDS |= {"probability_column": "probabilities", "episode_column": "labels"}
_DEFAULTS = {"obs*": (["obs*", "observation*"], ["states*"]), "action*": (["action*"], ["acts*", "act"])}
DECISION_IDS = "decision_id or id"
_DEFAULTS[DECISION_IDS] = ["decision*id"], ["id"]
_NEXT = re.compile(r"next|^new(?=.?(obs|state))|_tp1|(?<=^obs)2(?=_)", re.IGNORECASE)
"""What marks a next observation, as in `next_obs_0`, `new_obs`, `obs_tp1` and `obs2_0`."""
_ID = re.compile(r"(^|[\W_])ids?([\W_]?\d+)?$")
_ABOUT_ACTIONS = re.compile(r"actions?(time(stamp)?|date|masks?|prob(s|abilit.*)?|log(p|probs?|its)|distinputs)\d*")


@dataclasses.dataclass(frozen=True)
class Part:
    """One array of the observation or the action, with the names or patterns that select its columns."""

    keyword: str
    selector: Any
    leaf: Leaf | None

    def columns(self, names: list[str]) -> list[str]:
        """Returns the names that are selected, or none unless every pattern matches some."""
        if isinstance(self.selector, str) and self.selector in _DEFAULTS:
            present = {_stem(name) for name in names if not _NEXT.search(name)}
            names = [name for name in names if not _NEXT.search(name) or _stem(name) not in present]
            names = [name for name in names if not _ABOUT_ACTIONS.fullmatch(letters(name))]
            usual, other = (
                [name for pattern in patterns for name in matches(pattern, names, whole_words=True)]
                for patterns in _DEFAULTS[self.selector]
            )
            return usual or other
        found = [matches(pattern, names) for pattern in _listed(self.keyword, self.selector)]
        return [name for each in found for name in each] if all(found) else []


def parts_of(options: dict[str, Any], spaces: Spaces | None) -> tuple[Nest, ...]:
    """Returns a nest of `Part`s for the observation, and one for the action."""
    seen, acted = options.get("observation_columns", "obs*"), options.get("action_columns", "action*")
    if spaces and (spaces.observation.has_text or spaces.candidates is not None):
        seen = _by_keys(seen, spaces.observation.structure)
    return (
        _parts("observation_columns", seen, spaces and spaces.observation.structure),
        _parts("action_columns", acted, spaces and spaces.action.structure),
    )


def _by_keys(selector: Any, structure: Nest) -> Any:
    """Lets each entry of a Dict select the column of its own name, wherever the selector is no mapping."""
    if not isinstance(structure, dict):
        return selector
    given = selector if isinstance(selector, Mapping) else {key: str(key) for key in structure}
    return {key: _by_keys(part, structure.get(key)) for key, part in given.items()}


def id_columns(parts: Nest, names: list[str], options: dict[str, Any]) -> tuple[list[str], list[str]]:
    """Returns the observations that are strings whatever they hold, and those that only have the name of an id."""
    of_texts = [name for part in leaves_of(parts) if isinstance(part.leaf, TextLeaf) for name in part.columns(names)]
    free = [name for part in leaves_of(parts) if part.leaf is None for name in part.columns(names)]
    free *= "observation_words" not in options
    if "id_columns" not in options:
        return of_texts, list(filter(is_named_as_id, free))
    patterns = _listed("id_columns", options["id_columns"])
    for pattern in (each for each in patterns if not matches(each, of_texts + free)):
        raise InputError(f"id_columns has {pattern!r}, which is no observation that can be a string. Correct it.")
    return of_texts + [name for pattern in patterns for name in matches(pattern, free)], []


def is_named_as_id(name: str) -> bool:
    return bool(_ID.search(_spaced(name)))


def _parts(keyword: str, selector: Any, structure: Nest | None) -> Nest:
    """The parts are laid out like the space's structure if there is one, and else like the selector."""
    if isinstance(structure, tuple):
        selector = dict(enumerate(selector)) if isinstance(selector, list | tuple) else selector
        return tuple(_parts(keyword, selector, dict(enumerate(structure))).values())
    if structure is None and isinstance(selector, Mapping):
        structure = dict.fromkeys(selector)
    if not isinstance(structure, dict):
        return Part(keyword, selector, structure)
    given = {str(key): part for key, part in selector.items()} if isinstance(selector, Mapping) else {}
    if structure and given.keys() != set(map(str, structure)):
        raise InputError(
            f"{keyword} is {selector!r}, but the space has the parts {list(structure)}. Give tfrl.Episodes.load a "
            "mapping from each of those keys to its columns."
        )
    return {key: _parts(f"{keyword}[{key!r}]", given[str(key)], part) for key, part in structure.items()}


def missing(parts: Nest, names: list[str]) -> str:
    """Returns the keywords whose columns are not among the names, as text for an error."""
    return " and ".join(f"{each.keyword}={each.selector!r}" for each in leaves_of(parts) if not each.columns(names))


def roles_of(source: str, names: list[str], parts: Nest, options: dict[str, Any]) -> dict[str, list[str]]:
    """Returns the columns of each role: those that a keyword names, or else those that are spelled like it."""
    if lacking := missing(parts, names):
        raise InputError(f"There are no columns for {lacking} in {source}, which has {names[:30]}. Name others.")
    seen, acted = ([name for part in leaves_of(each) for name in part.columns(names)] for each in parts)
    if "action_columns" not in options and len(acted) > 1 and {"action", "actions"} & {*map(letters, acted)}:
        raise InputError(f"{source} has the columns {acted[:30]}. Name those that are actions as action_columns.")
    roles = {"observations": seen, "actions": acted}
    for keyword in (keyword for keyword in KEYWORDS if keyword in options):
        roles[KEYWORDS[keyword]] = found = matches(str(options[keyword]), names)
        if len(found) != 1:
            raise InputError(f"{keyword} is {options[keyword]!r}, but must match exactly one of {names[:30]}.")
    ignored = [matches(each, names) for each in _listed("ignored_columns", options.get("ignored_columns", ()))]
    used = {name for each in (*roles.values(), *ignored) for name in each}
    free = [(name, letters(name)) for name in names if name not in used]
    for role in guessed(options):
        is_replaced = (role == "costs" and roles["rewards"]) or (
            role == "log_probs" and "probability_column" in options
        )
        is_needless = is_replaced or (options.get("one_step") and role not in AMOUNTS)
        roles[role] = [] if is_needless else [name for name, plain in free if ROLES.get(plain) == role]
    spread = {ROLES.get(letters(name[:-2])) for name, _ in free if name.endswith("_1")}
    if not roles["rewards"] and "rewards" in spread and spread & {"terminations", "dones"}:
        raise InputError(
            f"Each row of {source} has several rewards and ends, as if it held a whole episode. Give each step a row, "
            "as pandas' explode does. If they are those of several agents, name one as reward_column."
        )
    later = next_names(seen, [name for name, _ in free if _NEXT.search(name)])
    roles["next observations"] = [] if options.get("one_step") else list(later.values())
    chosen = collections.Counter(name.casefold() for each in roles.values() for name in each)
    if twice := [name for name, count in chosen.items() if count > 1]:
        raise InputError(f"The column {twice[0]!r} is in the header twice, or is chosen twice. Rename one of them.")
    return roles


def named(roles: dict[str, list[str]], chosen: Iterable[str]) -> list[tuple[str, str]]:
    """Returns the role and the name of each column that has one of the chosen roles."""
    return [(role, name) for role in chosen for name in roles.get(role, [])]


def guessed(options: dict[str, Any]) -> list[str]:
    """Returns the roles for which no keyword names a column."""
    return [role for role in SPELLINGS if role not in map(KEYWORDS.get, options)]


def next_names(seen: list[str], names: list[str]) -> dict[str, str]:
    """Returns the name of each observation's next value, if at least half of them have one among these names."""
    stems = {_stem(name): name for name in seen}
    pairs = {stems[_stem(name)]: name for name in names if _stem(name) in stems}
    is_enough = len(stems) == len(seen) <= 2 * len(pairs)
    return {name: pairs[name] for name in seen if name in pairs and is_enough}


def _stem(name: str) -> str:
    """Returns what a column of observations and that of the next ones have in common."""
    return re.sub("observations?|obs|states?", "", letters(re.sub(r"_t(?=_|$)", "", _NEXT.sub("", name))))


def matches(pattern: str, names: list[str], *, whole_words: bool = False) -> list[str]:
    """Returns the names that a pattern matches, whatever their letter case and spaces.

    A `*` after a letter stops at the end of that word, give or take one letter, unless nothing matches then. A column
    of arrays is matched by its own name too. Names that differ only in numbers are sorted by those.
    """
    spaced = {name: _spaced(name) for name in names}
    characters = _spaced(pattern).replace(" ", "")
    loose = "".join({"*": ".*", "?": ". ?"}.get(each, re.escape(each) + " ?") for each in characters)
    strict = re.sub(r"(?<=[^\W\d_]) \?\.\*$", r"[a-z]?(?![a-z]).*", loose)
    for regex in [strict, rf"{strict}_\d+"] if whole_words else [strict, loose, rf"{loose}_\d+"]:
        if found := [name for name in names if re.fullmatch(regex, spaced[name])]:
            break
    if len({re.sub(r"\d+| ", "", spaced[name]) for name in found}) == 1:
        found.sort(key=lambda name: list(map(int, re.findall(r"\d+", name))))
    return found


@functools.lru_cache(2**15)
def _spaced(name: str) -> str:
    """Returns a name in lower case, with one space between its words. NumPy's savetxt puts a # before the header."""
    name = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", unicodedata.normalize("NFC", name))
    return " ".join(name.lstrip("# ").split()).casefold()


def _listed(keyword: str, selector: Any) -> list[str]:
    patterns = list(selector) if isinstance(selector, list | tuple) else [selector]
    if not all(isinstance(pattern, str) for pattern in patterns):
        raise InputError(f"{keyword} is {selector!r}, but must be a name, a pattern such as 'obs*', or a list.")
    return patterns
