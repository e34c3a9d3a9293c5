"""From the flags, labels and amounts of a table or an `.npz` file to rewards, probabilities and ends of episodes."""

from typing import Any

import numpy as np

from tfrl.core import InputError, Nest, whole_number
from tfrl.core.nests import leaves_of, map_nest
from tfrl.episodes.roles import AMOUNTS, SPELLINGS, letters, named

FLAGS = "terminations", "truncations", "dones", "starts", "lasts"
_BOUNDS = "labels", "lasts", "counters"
"""The roles that say where episodes end, but not why."""
_ROUNDING = 1e-3
"""How far two copies of an observation may differ, as a share of the range of its values."""
_SAMPLE_ROWS = 100
_SHORTEST_LIMIT = 5
"""Episodes that share a shorter length may well do so by chance."""
_VAGUE = "terminal", "terminals"
"""Libraries use these names for a termination, for the time limit, and for any end."""


class Marks:
    """The columns that say what steps earned and where episodes end. Any two that say the same thing must agree.

    Args:
        rows: The number of each row in the source.
        columns: Gives one number a row for each name in `roles`.
        roles: The names of each role's columns. Step numbers that turn out to be something else are taken off it.
        finals: The rows that hold only an episode's final observation.

    Attributes:
        values: For each role its amounts, or the rows that it marks as the last of an episode.
        cuts: The rows after which steps are known to be missing.
    """

    def __init__(
        self, source: str, rows: np.ndarray, columns: Any, roles: dict[str, list[str]], finals: np.ndarray
    ) -> None:
        self.source, self.rows, self.finals = source, rows, finals
        self.values, self.names = dict[str, np.ndarray](), dict[str, str]()
        self.cuts, self._missing_before = np.zeros(len(rows), bool), np.zeros(len(rows), int)
        for role, name in named(roles, [role for role in SPELLINGS if role != "counters"]):
            self._add(role, name, np.asarray(columns[name]))
        roles["counters"] = [name for name in roles["counters"] if self._add_counter(name, np.asarray(columns[name]))]
        for role, name in named(roles, ["labels", "envs"]):
            self._check_together(role, name, np.asarray(columns[name]))

    def _add(self, role: str, name: str, values: np.ndarray) -> None:
        wrong = (values != 0) & (values != 1) if role in FLAGS else (values <= 0) & (role == "probabilities")
        if (wrong := wrong & ~self.finals).any():
            found, rule = values[wrong.argmax()], "true or false" if role in FLAGS else "above 0"
            raise self._error(f"row {self.rows[wrong.argmax()]}, column {name!r} is {found:g}, but must be {rule}")
        if role == "probabilities":
            role, values = "log_probs", np.log(np.where(self.finals, 1, values))
        elif role == "starts":
            role, values = "lasts", np.append(values[1:] == 1, self.finals[-1])
        elif role in FLAGS:
            values = values == (0 if letters(name).startswith("not") else 1)
        elif role not in AMOUNTS:
            values = np.append(values[1:] != values[:-1], role == "labels")
        if role not in AMOUNTS:  # An end on the row of the final observation belongs to the step before.
            values = values | np.roll(values & self.finals, -1)
        first, earlier = self.names.setdefault(role, name), self.values.setdefault(role, values)
        if role == "log_probs":  # A probability is often written with few digits.
            differ = abs(np.exp(earlier) - np.exp(values)) > 0.01 * (1 + np.exp(values))
        else:
            differ = ~np.isclose(earlier, values, rtol=0, atol=0, equal_nan=True)
        if differ[: -1 if role == "lasts" else None].any():  # First steps say nothing of the last row.
            raise self._error(f"there are both {first!r} and {name!r}, and they differ")

    def _add_counter(self, name: str, values: np.ndarray) -> bool:
        """Notes where a step number starts again or skips. Returns False for a column that counts something else."""
        if not _counts_steps(values):
            ends = self._union("labels")
            if _counts_steps(values[np.lexsort((values, np.cumsum(ends) - ends))]):
                raise self._error(f"the rows are not in the order of {name!r}", "Sort them by episode and step")
            return False
        rises, again, ended = np.diff(values), _starts_again(values), self._union(*FLAGS, "labels")
        if again.any():
            if (ended[:-1] & ~ended[1:] & (rises == 1)).any():  # It runs on over an end, as the step of a rollout does.
                return False
            self.names["counters"], self.values["counters"] = name, self._union("counters") | np.append(again, False)
            self._missing_before = np.fmax(np.append(values[0] - np.nanmin(values), rises - 1), 0).astype(int)
        self.cuts[:-1] |= (rises != 1) & ~again & ~ended[:-1]
        return True

    def _check_together(self, role: str, name: str, values: np.ndarray) -> None:
        """Refuses a label or an env that comes back, unless another column has ended an episode just before."""
        firsts = np.flatnonzero(np.append(True, values[1:] != values[:-1]))
        returns = np.delete(firsts, np.unique(values[firsts], return_index=True)[1])
        others = self._union(*FLAGS, "counters", "envs" if role == "labels" else "labels")
        if len(stray := returns[~others[returns - 1]]):
            row = self.rows[stray[0]]
            if role == "envs":
                raise self._error(f"the steps of each {name!r} are not together at row {row}", "Sort the rows by it")
            advice = "Sort the rows by episode and step, give each episode a label of its own"
            raise self._error(f"row {row} returns to an episode that had ended", advice)

    def _error(self, fault: str, advice: str = "Correct that") -> InputError:
        return InputError(f"In {self.source}, {fault}. {advice}, or give the column that is wrong as ignored_columns.")

    def _union(self, *roles: str) -> np.ndarray:
        return np.any([np.zeros(len(self.rows), bool), *(self.values[each] for each in self.values.keys() & roles)], 0)

    @property
    def any_ends(self) -> np.ndarray:
        """The rows that any column marks as the last of an episode."""
        return self._union(*FLAGS, "labels", "counters", "envs")

    def fields(self, jumps: np.ndarray, options: dict[str, Any]) -> tuple[dict[str, Any], np.ndarray]:
        """Returns the arguments of `Episodes` that the marks give, and which rows are steps.

        Args:
            jumps: The rows whose next observation is not the observation of the next row.
        """
        is_step, jumps = ~self._padding() & ~self.finals, jumps & ~self.cuts
        self._compare(np.append(is_step[1:], False), jumps)
        ends = (self.any_ends | jumps) & is_step
        lasts = np.union1d(np.flatnonzero(ends), np.flatnonzero(is_step)[-1:])
        lengths = np.zeros(len(is_step), int)  # Each episode's length stands on its last row.
        lengths[lasts] = np.diff(np.cumsum(is_step + self._missing_before)[lasts], prepend=0)
        stopped, truncated = self._union("dones"), self._union("truncations") & is_step
        terminated = self.values.get("terminations", stopped & ~truncated)
        if not options.keys() & {"termination_column", "truncation_column"}:
            self._check_meanings(lengths)
            is_any_end = truncated.sum() > 1 and terminated[truncated].all()
            if is_any_end and letters(self._flag) in _VAGUE:
                terminated = terminated & ~truncated
        limit = self._time_limit(lengths, options)
        if "terminations" not in self.values or letters(self._flag) in _VAGUE:
            terminated = terminated & (lengths != limit)
        fields = {role: self.values[role] for role in self.values.keys() & {"rewards", "log_probs"}}
        if "costs" in self.values:
            fields["rewards"] = fields.get("rewards", 0.0) - self.values["costs"]
        if ends[:-1].any() and not self.values.keys() & {"terminations", "dones"}:
            is_whole = (lengths > 0) & ~truncated
            if limit < 0:
                fields["unmarked_ends"] = is_whole
            elif (is_whole & (lengths < limit))[: lasts[-1]].any():  # A short last one alone is merely unfinished.
                terminated = is_whole & (lengths < limit)
        truncated |= (ends | self.cuts) & ~terminated
        return fields | {"terminations": terminated, "truncations": truncated}, is_step

    def _padding(self) -> np.ndarray:
        """Finds the rows on which a flag has stayed up, from the end of an episode until the env was reset."""
        stopped, truncated = self._union("terminations", "dones") & ~self.finals, self._union("truncations")
        bounds = self._union(*_BOUNDS)
        is_first = np.append(True, (bounds | truncated)[:-1])
        if (stopped & ~bounds).sum() > 1 and bounds.any() and np.array_equal(stopped[1:], bounds[:-1]):
            fault = f"{self._flag!r} is up on the first row of each episode"
            raise self._error(fault, "Move it one row up, to the step that ended the episode before")
        is_after = np.append(False, stopped[:-1]) & ~is_first
        repeats = is_after & stopped
        if not repeats.any() or not (bounds.any() or ((repeats & truncated).any() and repeats.sum() > 1)):
            return np.zeros_like(repeats)
        if (is_after & ~stopped).any() or (is_first & stopped).any():
            fault = f"row {self.rows[repeats.argmax() - 1]} and the next both end the same episode"
            raise self._error(fault, "Mark only an episode's last row, give one_step=True if each row is one")
        return repeats

    @property
    def _flag(self) -> str:
        """The name of the column that terminations come from."""
        return self.names.get("terminations", self.names.get("dones", ""))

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

    def _check_meanings(self, lengths: np.ndarray) -> None:
        """Refuses flags that may mean one of two things."""
        names, flag, terminal, done = self.names, self._flag, self._union("terminations"), self._union("dones")
        for role, vague in ("terminations", "terminal"), ("truncations", "timeout"):
            if letters(names.get(role, "")) == vague and len(lengths) > 1 and self.values[role][:-1].all():
                advice = f"If each is an episode, give it as {role[:-1]}_column"
                raise self._error(f"{names[role]!r} is 1 in every row", advice)
        # Episodes of one step are likely to be a flag that stayed up if there are long ones too, but none of two steps.
        stops = np.flatnonzero((terminal | done) & (lengths > 0))
        ones, twos, longer = np.bincount(np.minimum(np.diff(stops, prepend=-1), 3), minlength=4)[1:]
        if ones > max(2, longer) and longer and not twos and not names.keys() & _BOUNDS:
            advice = "If each of those is an episode, give it as termination_column. If not, name an episode_column"
            raise self._error(f"{flag!r} stays up for many rows", advice)
        is_short = (lengths > 0) & (lengths < lengths.max())
        may_be_limit = not (terminal & is_short).any() and (terminal.any() or (done & is_short).any())
        if letters(flag) in _VAGUE and may_be_limit and (done & ~terminal).any() and "truncations" not in names:
            fault = f"{names['dones']!r} marks more ends than {flag!r}, which may be the time limit or a termination"
            raise self._error(fault, f"Give {flag!r} as truncation_column or as termination_column")

    def _time_limit(self, lengths: np.ndarray, options: dict[str, Any]) -> int:
        """Returns the limit that was given, or a round length at which unexplained ends pile up, or else −1."""
        counts, longest, roles = np.bincount(lengths), int(lengths.max()), self.names.keys()
        if "time_limit" in options:
            if 0 < (limit := whole_number("time_limit", options["time_limit"], minimum=0)) < longest:
                raise InputError(f"time_limit is {limit}, but {self.source} has an episode of {longest:,} steps.")
            return limit or -1
        # With times, a label is often a day or a machine, whose rows may be fewer for any reason.
        is_explained = "truncations" in roles if "dones" in roles else "time_column" in options
        if "terminations" in roles or is_explained or longest < _SHORTEST_LIMIT:
            return -1
        if (count := counts[longest]) <= max(1, 2 * counts[longest - 1]):
            return -1
        usual = counts[longest - longest // 5 : longest].mean()  # The lengths just below show what chance gives.
        is_pile, is_only = count - 1 > usual + 3 * np.sqrt(usual), count == counts[1:].sum()
        pays = np.nan_to_num(self.values.get("rewards", np.zeros(len(lengths)))) != 0
        is_game = is_only and pays.any() and not pays[lengths == 0].any()  # It has so many moves, and the last pays.
        if longest % (10 if is_pile else 50) == 0 and not is_game:
            return longest
        if "dones" in roles and (longest % 10 == 0 or is_only or (is_pile and count > 2)):
            raise InputError(
                f"In {self.source}, {count:,} episodes end after {longest} steps. If that is a time limit, "
                f"give time_limit={longest}, and if they terminated, termination_column={self.names['dones']!r}."
            )
        return -1


def _starts_again(numbers: np.ndarray) -> np.ndarray:
    return numbers[1:] == min(1, np.fmin.reduce(numbers))


def _counts_steps(numbers: np.ndarray) -> bool:
    """Returns whether numbers rise by one or start again from 0 or 1, but for a few rows that are missing."""
    rises = np.diff(numbers) == 1
    fits = rises | _starts_again(numbers)
    return len(numbers) > 2 and rises.any() and (fits.all() or (rises.mean() >= 0.5 and fits.mean() >= 0.9))


def final_rows(source: str, columns: Any, roles: dict[str, list[str]], actions: np.ndarray) -> np.ndarray:
    """Returns the last row of each episode if none of those has an action or a reward, and otherwise no row."""
    cells = np.column_stack([actions, *(columns[name] for name in roles["rewards"])])
    is_empty = np.isnan(cells).all(axis=1)
    for name in roles["starts"]:
        is_first = np.asarray(columns[name]) == 1
        is_blank = is_first.any() and actions.shape[1] > 1 and not cells[is_first].any()
        if is_blank and np.array_equal(is_first, ~actions.any(axis=1)):  # As in Dreamer's replay.
            raise InputError(
                f"In {source}, the action is zero just where {name!r} is up, so each row seems to have the action and "
                f"the reward that led to its observation. Move those one row up, or give {name!r} as ignored_columns."
            )
    for role, name in named(roles, ["labels", "lasts"]):
        values = np.asarray(columns[name])
        is_last = np.append(values[1:] != values[:-1], True) if role == "labels" else values == 1
        has_zeros = letters(name) == "islast" and cells.any() and not cells[is_last].any()  # RLDS fills them with 0.
        if (has_zeros or np.array_equal(is_empty, is_last)) and not is_last.all():
            return is_last
    return np.zeros(len(cells), bool)


def last_rows(fields: dict[str, Any]) -> np.ndarray:
    """Returns which steps end an episode, given the arguments of `Episodes`."""
    return np.append((fields["terminations"] | fields["truncations"])[:-1], True)


def jumps_in(observations: Nest, following: Nest) -> np.ndarray:
    """Returns the rows whose next observation differs from the next row's observation by more than noise."""
    shapes = map_nest(lambda leaf: [*leaf.squeeze().shape], (observations, following))
    if shapes[0] != shapes[1]:
        raise InputError(
            f"The observations have shape {shapes[0]}, but the next ones {shapes[1]}. Give those as ignored_columns."
        )

    def differs(seen: np.ndarray, after: np.ndarray) -> np.ndarray:
        seen, after = seen.reshape(len(seen), -1), after.reshape(len(seen), -1)
        low, high = (end.reduce(seen).astype("float64") for end in (np.fmin, np.fmax))
        slack = _ROUNDING * (high - low) + 1e-6 * np.maximum(abs(high), 1)
        jumps, first = (seen[1:] != after[:-1]).any(axis=1), seen[:_SAMPLE_ROWS].astype("float64")
        if jumps.sum() > len(jumps) / 2:  # The copies may be two readings of a sensor, far closer than two steps.
            noise, step = (np.median(abs(first[1:] - other[: len(first) - 1]), axis=0) for other in (after, first))
            slack = slack + np.where(noise < step / 20, 10 * noise, 0)
        jumps[jumps] = (abs(seen[1:][jumps].astype("float64") - after[:-1][jumps]) > slack).any(axis=1)
        return np.append(jumps, False)

    return np.any(leaves_of(map_nest(differs, observations, following)), axis=0)
