"""From the flags, labels and amounts of a table or an `.npz` file to rewards, probabilities and ends of episodes."""

from typing import Any

import numpy as np

from tfrl.core import InputError, Nest, whole_number
from tfrl.core.nests import leaves_of, map_nest
from tfrl.episodes.roles import AMOUNTS, SPELLINGS, letters, named

FLAGS = "terminations", "truncations", "dones", "starts", "lasts"
_ROUNDING = 1e-3
"""How far two copies of an observation may differ, as a share of the range of its values."""
_SHORTEST_LIMIT = 5
"""Episodes that share a shorter length may well do so by chance."""


class Marks:
    """The columns that say what steps earned and where episodes end. Any two that say the same thing must agree.

    Args:
        rows: The number of each step's row in the source.
        columns: Gives one number a step for each name in `roles`.
    """

    def __init__(self, source: str, rows: np.ndarray, columns: Any, roles: dict[str, list[str]]) -> None:
        self.source, self.rows, self.values, self.names = source, rows, dict[str, np.ndarray](), dict[str, str]()
        for role, name in named(roles, SPELLINGS):
            values = self._checked(role, name, np.asarray(columns[name]))
            role, steps = ("lasts", slice(-1)) if role in ("starts", "lasts") else (role, slice(None))
            first = self.names.setdefault(role, name)
            if not np.array_equal(self.values.setdefault(role, values)[steps], values[steps], equal_nan=True):
                raise self._error(f"there are both {first!r} and {name!r}, and they differ")

    def _checked(self, role: str, name: str, values: np.ndarray) -> np.ndarray:
        """Returns amounts as they are, and for any other role the rows that it marks as the last of an episode."""
        if role == "labels":
            ends = np.append(values[1:] != values[:-1], True)
            firsts = np.flatnonzero(np.append(True, ends[:-1]))
            self._returns = np.delete(firsts, np.unique(values[firsts], return_index=True)[1])
            return ends
        if role == "counters":  # Only one that counts every step, and starts again, says anything.
            again = values[1:] == min(values[0], 1)
            return np.append(again, False) & (again | (np.diff(values) == 1)).all()
        wrong = (values != 0) & (values != 1) if role in FLAGS else (values <= 0) & (role == "probabilities")
        if wrong.any():
            found, rule = values[wrong.argmax()], "true or false" if role in FLAGS else "above 0"
            raise self._error(f"row {self.rows[wrong.argmax()]}, column {name!r} is {found:g}, but must be {rule}")
        return values if role in AMOUNTS else np.append(values[1:] == 1, False) if role == "starts" else values == 1

    def _error(self, fault: str, advice: str = "Correct that") -> InputError:
        return InputError(f"In {self.source}, {fault}. {advice}, or give the column that is wrong as ignored_columns.")

    def _union(self, *roles: str) -> np.ndarray:
        return np.any([np.zeros(len(self.rows), bool), *(self.values[each] for each in self.values.keys() & roles)], 0)

    @property
    def any_ends(self) -> np.ndarray:
        """The rows that any column marks as the last of an episode."""
        return self._union(*FLAGS, "labels", "counters")

    def fields(self, jumps: np.ndarray, cuts: np.ndarray, options: dict[str, Any]) -> tuple[dict[str, Any], np.ndarray]:
        """Returns the arguments of `Episodes` that the marks give, and which rows are steps, as opposed to padding.

        Args:
            jumps: The rows whose next observation is not the observation of the next row.
            cuts: The rows after which steps are known to be missing.
        """
        is_step, jumps = ~self._padding(), jumps & ~cuts
        self._compare(np.append(is_step[1:], False), jumps)
        ends, lengths = (self.any_ends | jumps) & is_step, np.zeros(len(is_step), int)
        lasts = np.union1d(np.flatnonzero(ends), np.flatnonzero(is_step)[-1:])
        lengths[lasts] = np.diff(np.cumsum(is_step)[lasts], prepend=0)
        if not options.keys() & {"termination_column", "truncation_column"}:
            self._check_meanings(lengths)
        limit, truncated = self._time_limit(lengths[lasts], options), self._union("truncations")
        fields = {role: self.values[role] for role in self.values.keys() & {"rewards", "log_probs"}}
        if "costs" in self.values:
            fields["rewards"] = fields.get("rewards", 0.0) - self.values["costs"]
        if "probabilities" in self.values:
            fields["log_probs"] = np.log(self.values["probabilities"])
        terminated = self.values.get("terminations", self._union("dones") & ~truncated) & (lengths != limit)
        if ends[:-1].any() and not self.values.keys() & {"terminations", "dones"}:
            is_whole = (lengths > 0) & ~truncated
            if limit < 0:
                fields["unmarked_ends"] = is_whole
            elif (is_whole & (lengths < limit))[:-1].any():  # A short last one alone is merely unfinished.
                terminated = is_whole & (lengths < limit)
        return fields | {"terminations": terminated, "truncations": truncated | ((ends | cuts) & ~terminated)}, is_step

    def _padding(self) -> np.ndarray:
        """Finds the rows on which a flag has stayed up, from the end of an episode until the env was reset."""
        stopped, truncated = self._union("terminations", "dones"), self._union("truncations")
        bounds = self._union("labels", "lasts", "counters")
        is_first = np.append(True, (bounds | truncated)[:-1])
        is_after = np.append(False, stopped[:-1]) & ~is_first
        repeats = is_after & stopped
        if not repeats.any() or not (bounds.any() or ((repeats & truncated).any() and repeats.sum() > 1)):
            return np.zeros_like(repeats)
        if (is_after & ~stopped).any() or (is_first & stopped).any():
            fault = f"row {self.rows[repeats.argmax() - 1]} and the next both end the same episode"
            raise self._error(fault, "Mark only an episode's last row, give one_step=True if each row is one")
        return repeats

    def _compare(self, is_followed: np.ndarray, jumps: np.ndarray) -> None:
        """Refuses an end that another column denies. A label may be a machine's, so flags may end episodes in it."""
        names = self.names
        for role, whole in ("terminations", "dones"), *((each, "lasts") for each in (*FLAGS[:3], "labels", "counters")):
            if whole in names and (stray := self._union(role) & ~self.values[whole] & is_followed).any():
                row = self.rows[stray.argmax()]
                raise self._error(f"{names[role]!r} ends an episode at row {row}, but {names[whole]!r} does not")
        if names.keys() & {"lasts", "labels"} and (stray := jumps & is_followed & ~self.any_ends).any():
            fault = f"the next observation of row {self.rows[stray.argmax()]} is not that of its episode's next row"
            raise self._error(fault, "Put the rows in order")
        if "labels" in names and len(stray := self._returns[~self._union(*FLAGS, "counters")[self._returns - 1]]):
            fault = f"row {self.rows[stray[0]]} returns to an episode that had ended"
            raise self._error(fault, "Sort the rows by episode and step, give each episode a label of its own")

    def _check_meanings(self, lengths: np.ndarray) -> None:
        """Refuses flags that may mean one of two things."""
        names, terminal, done = self.names, self._union("terminations"), self._union("dones")
        for role in FLAGS[:2]:
            if (
                letters(names.get(role, "")) in ("terminal", "timeout")
                and self.values[role][:-1].all()
                and len(done) > 1
            ):
                advice = f"If each is an episode, give it as {role[:-1]}_column"
                raise self._error(f"{names[role]!r} is 1 in every row", advice)
        name, counts = names.get("terminations", names.get("dones", "")), np.bincount(lengths[terminal | done], None, 3)
        if counts[1] > max(2, counts[3:].sum()) and counts[3:].any() and not counts[2]:
            advice = "If each of those is an episode, give it as termination_column. If not, name an episode_column"
            raise self._error(f"{name!r} stays up for many rows", advice)
        is_short, is_vague = (lengths > 0) & (lengths < lengths.max()), letters(name) in ("terminal", "terminals")
        may_be_limit = not (terminal & is_short).any() and (terminal.any() or (done & is_short).any())
        if is_vague and may_be_limit and (done & ~terminal).any() and "truncations" not in names:
            fault = f"{names['dones']!r} marks more ends than {name!r}, which may be the time limit or a termination"
            raise self._error(fault, f"Give {name!r} as truncation_column or as termination_column")

    def _time_limit(self, lengths: np.ndarray, options: dict[str, Any]) -> int:
        """Returns the limit that was given, or a round length at which unexplained ends pile up, or else −1."""
        longest, count, roles = int(lengths.max()), (lengths == lengths.max()).sum(), self.names.keys()
        if "time_limit" in options:
            if 0 < (limit := whole_number("time_limit", options["time_limit"], minimum=0)) < longest:
                raise InputError(f"time_limit is {limit}, but {self.source} has an episode of {longest:,} steps.")
            return limit or -1
        # With times, a label is often a day or a machine, whose rows may be fewer for any reason.
        is_explained = "terminations" in roles or (
            "truncations" in roles if "dones" in roles else "time_column" in options
        )
        if is_explained or longest < _SHORTEST_LIMIT or count <= max(1, 2 * (lengths == longest - 1).sum()):
            return -1
        if longest % 10 and "dones" in roles and (count > 2 or count == len(lengths)):
            raise InputError(
                f"In {self.source}, {count:,} episodes end after {longest} steps. If that is a time limit, give "
                f"time_limit={longest}, and if they terminated, termination_column={self.names['dones']!r}."
            )
        return -1 if longest % 10 else longest


def last_rows(fields: dict[str, Any]) -> np.ndarray:
    return np.append((fields["terminations"] | fields["truncations"])[:-1], True)


def jumps_in(observations: Nest, following: Nest) -> np.ndarray:
    """Returns the rows whose next observation differs from the next row's observation by more than rounding."""
    shapes = map_nest(lambda leaf: [*leaf.squeeze().shape], (observations, following))
    if shapes[0] != shapes[1]:
        raise InputError(
            f"The observations have shape {shapes[0]}, but the next ones {shapes[1]}. Give those as ignored_columns."
        )

    def differs(seen: np.ndarray, after: np.ndarray) -> np.ndarray:
        seen, after = seen.reshape(len(seen), -1), after.reshape(len(seen), -1)
        low, high = (end.reduce(seen).astype("float64") for end in (np.fmin, np.fmax))
        slack = _ROUNDING * (high - low) + 1e-6 * np.maximum(abs(high), 1)
        jumps = (seen[1:] != after[:-1]).any(axis=1)
        jumps[jumps] = (abs(seen[1:][jumps].astype("float64") - after[:-1][jumps]) > slack).any(axis=1)
        return np.append(jumps, False)

    return np.any(leaves_of(map_nest(differs, observations, following)), axis=0)
