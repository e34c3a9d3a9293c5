"""The one type for recorded steps."""

import copy
import operator
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Self, TypeAlias

import numpy as np

from tfrl.core import InputError, Nest, Space, Spaces, internal, whole_number
from tfrl.core.nests import map_nest
from tfrl.episodes import checking, loading, npz, raw, words
from tfrl.episodes.checking import as_columns, as_flags, as_scalars, checked_leaves, count_rows, shaped_leaves
from tfrl.episodes.limits import MAX_BYTES
from tfrl.episodes.notes import Notes, describe


class Episodes:
    """Steps of whole episodes, end to end. `len` counts the steps.

    Give each field as an array with one row a step, as a tuple or dict of such arrays, or as a list with one value a
    step. An episode ends at a termination, at a truncation, and at the last row.

    Args:
        observations: What was seen before each action, as numbers or strings. Each episode may also have its final
            observation after them.
        actions: As the env takes them.
        rewards: As the env gives them. Learning from the episodes needs them.
        terminations: By default all False.
        truncations: By default all False.
        final_observations: What each episode's last action led to, one row an episode.
        spaces: The spaces that the steps are from, which `tfrl.record` fills in.
        action_words: A word for each choice of the action, in their order. For a nested action, a mapping from the
            names of its tensors to such lists. The attribute is always such a dict, or None.
        log_probs: The log of the probability, or for a Box of the density, with which each action was chosen. NaN
            stands for one that is not known.
        model_versions: A whole number for the model that chose each action, or −1.
        unmarked_ends: True on the last step of a whole episode whose source does not say why it ended. Such an end
            is a truncation too.
        ids: The `id` of each step's decision, or "" for a step that `decide` did not take.
        costs: Each step's `info["cost"]`, for an agent with a `cost_limit`. NaN stands for one that is not known.
    """

    _notes = Notes()

    def __init__(
        self,
        observations: Any,
        actions: Any,
        rewards: Any = None,
        terminations: Any = None,
        truncations: Any = None,
        final_observations: Any = None,
        *,
        spaces: Spaces | None = None,
        action_words: Any = None,
        log_probs: Any = None,
        model_versions: Any = None,
        unmarked_ends: Any = None,
        ids: Any = None,
        costs: Any = None,
    ) -> None:
        self.actions: Nest = as_columns("actions", actions)
        if not (steps := count_rows("actions", self.actions)):
            raise InputError("actions is empty, but Episodes needs at least one step.")
        self.rewards = None if rewards is None else as_scalars("rewards", rewards, steps).astype("float64")
        self.costs = None if costs is None else as_scalars("costs", costs, steps).astype("float64")
        self.terminations = as_flags("terminations", terminations, steps)
        self.truncations = as_flags("truncations", truncations, steps)
        self.log_probs = None if log_probs is None else as_scalars("log_probs", log_probs, steps).astype("float64")
        if self.log_probs is not None and np.isinf(self.log_probs).any():
            step = np.isinf(self.log_probs).argmax()
            raise InputError(f"log_probs is infinite at step {step}, but must be finite, or NaN if unknown.")
        self.unmarked_ends = None if unmarked_ends is None else as_flags("unmarked_ends", unmarked_ends, steps)
        self.model_versions = None if model_versions is None else as_scalars("model_versions", model_versions, steps)
        self.ids = None if ids is None else as_scalars("ids", ids, steps)
        _check_spaces(spaces)
        self.spaces = spaces
        self.action_words = words.checked(action_words, self.actions, spaces) or None
        words.check_choices(self.actions, self._numbering)
        self.observations: Nest = as_columns("observations", observations)
        self.final_observations: Nest = None
        seen, count = count_rows("observations", self.observations), len(self.lengths)
        if final_observations is None and seen == steps + count:
            last = np.cumsum(self.lengths + 1) - 1
            final_observations = map_nest(lambda leaf: leaf[last], self.observations)
            self.observations = map_nest(lambda leaf: np.delete(leaf, last, axis=0), self.observations)
        elif final_observations is None and seen == steps + 1:  # The other episodes' final ones are unknown.
            self.observations = map_nest(lambda leaf: leaf[:-1], self.observations)
        elif seen != steps:
            nested = " A tuple is read as the parts of a Tuple space: give steps as a list." * isinstance(
                observations, tuple
            )
            raise InputError(
                f"There are {seen} observations for {steps} actions in {count} episodes. Give one for each action, "
                f"and each episode's final one either after its last or in final_observations.{nested}"
            )
        if final_observations is not None:
            self.final_observations = as_columns("final_observations", final_observations)
            self._check_final_observations(count)

    def _check_final_observations(self, count: int) -> None:
        wanted = map_nest(lambda leaf: [count, *leaf.shape[1:]], self.observations)
        if (found := map_nest(lambda leaf: [*leaf.shape], self.final_observations)) != wanted:
            raise InputError(
                f"final_observations has shape {found}, but needs {wanted}: one observation for each of the {count} "
                "episodes, an unfinished last one included."
            )

    def __len__(self) -> int:
        return len(self.terminations)

    def __repr__(self) -> str:
        return f"Episodes(episodes={len(self.lengths):,}, steps={len(self):,})"

    @property
    def ends(self) -> np.ndarray:
        """Which rows are the last of an episode."""
        return np.append((self.terminations | self.truncations)[:-1], True)

    @property
    def lengths(self) -> np.ndarray:
        """The steps in each episode."""
        return np.diff(np.flatnonzero(self.ends), prepend=-1)

    @property
    def returns(self) -> np.ndarray | None:
        """The sum of each episode's rewards, if there are rewards."""
        return None if self.rewards is None else np.add.reduceat(self.rewards, np.cumsum(self.lengths) - self.lengths)

    @property
    def episode_costs(self) -> np.ndarray | None:
        """The sum of each episode's costs, if there are costs."""
        return None if self.costs is None else np.add.reduceat(self.costs, np.cumsum(self.lengths) - self.lengths)

    @property
    def observation_words(self) -> words.Words | None:
        """For each column of a table whose observations were words, those in the order of their numbers."""
        return self._notes.observation_words

    @internal
    def is_from_table(self) -> bool:
        return self._notes.columns is not None

    @internal
    def lend_names(self, spaces: Spaces) -> None:
        """Gives the spaces whatever words and names of columns they lack. These follow any that they have already."""
        spaces.action_words = (spaces.action_words or {}) | (self.action_words or {}) or None
        spaces.observation_words = spaces.observation_words or self.observation_words
        spaces.columns = spaces.columns or self._notes.columns

    def __getitem__(self, indices: Any) -> Self:
        """Returns the episodes that a number, a slice, a list of numbers or a mask selects, in that order."""
        lengths = self.lengths
        if (chosen := np.atleast_1d(np.arange(len(lengths))[indices])).ndim > 1:
            raise IndexError(f"The index is {indices!r}, but must be a number, a slice, a list of numbers or a mask.")
        if not len(chosen):
            raise InputError(f"{indices!r} selects none of the {len(lengths):,} episodes. Select at least one.")
        firsts, lengths = (np.cumsum(lengths) - lengths)[chosen], lengths[chosen]
        stops = np.cumsum(lengths)
        steps = np.arange(stops[-1]) + np.repeat(firsts - (stops - lengths), lengths)
        return self._closed()._rows(steps, chosen)

    def _closed(self) -> Self:
        """Returns these episodes with an unfinished last one truncated, so that others can follow it."""
        closed = copy.copy(self)
        closed.truncations = self.truncations | (self.ends & ~self.terminations)
        return closed

    def __iter__(self) -> Iterator[Self]:
        return iter(self.split())

    def describe(self, *, short: bool = False) -> str:
        """Returns text that shows the episodes, how they end, the role of each column, and what was left unread.

        Args:
            short: Two lines in place of a table.
        """
        return describe(self, self._notes, short)

    def split(self) -> list[Self]:
        """Returns each episode by itself."""
        stops = np.cumsum(self.lengths)
        spans = enumerate(zip(stops - self.lengths, stops, strict=True))
        return [self._rows(slice(*span), slice(index, index + 1)) for index, span in spans]

    @internal
    def part(self, start: int, stop: int) -> Self:
        """Returns these steps, without copying their observations. An episode that is cut keeps its outcome."""
        before, within = (int(self.ends[:place].sum()) for place in (start, stop - 1))
        part = self._rows(slice(start, stop), slice(before, within + 1))
        if part.final_observations is not None and not self.ends[stop - 1]:
            pairs = part.final_observations, self.observations
            part.final_observations = map_nest(lambda own, seen: np.append(own[:-1], seen[stop : stop + 1], 0), *pairs)
        return part

    @internal
    def decisions(self, is_chosen: np.ndarray) -> Self:
        """Returns some steps, each as an episode by itself."""
        single = copy.copy(self)
        single.terminations, single.final_observations = np.ones(len(self), bool), None
        return single._rows(is_chosen, is_chosen)

    def _rows(self, steps: slice | np.ndarray, episodes: slice | np.ndarray) -> Self:
        fields = self._fields()
        rows = dict.fromkeys(fields, steps) | {"final_observations": episodes}
        parts = {name: map_nest(operator.itemgetter(rows[name]), field) for name, field in fields.items()}
        part, origin = type(self)(**parts, spaces=self.spaces, action_words=self.action_words), self._notes.origin
        part._notes = self._notes._replace(origin=origin and origin._replace(rows=origin.rows[steps]))
        return part

    @classmethod
    def concatenate(cls, parts: Iterable["EpisodeSource"]) -> Self:
        """Joins episodes, or the files that hold them, end to end. An unfinished one becomes a truncated one.

        Actions with words keep their words, and are numbered anew where those differ between the parts.
        """
        given = list(map(as_episodes, parts))
        fields, notes = [part._closed()._fields() for part in given], [part._notes for part in given]
        partial = [name for name in _UNKNOWN if any(name in each for each in fields)]
        lacks_rewards = any(part.rewards is None for part in given)
        known = Notes()
        for part, each in zip(given, fields, strict=True):
            words.check_names(names := part._names, known)
            known = known.with_names_of(names)
            if part._notes.unasked_rewards and lacks_rewards:
                each.pop("rewards", None)
            for name in partial:
                each.setdefault(name, np.full(len(part), _UNKNOWN[name]))
        # A table's lone column of whole numbers has no axis, but has one in the log of a policy that learned from it.
        layouts = [map_nest(lambda leaf: [*leaf.shape[1:]] or [1], each) for each in fields]
        if not given or any(layout != layouts[0] for layout in layouts):
            raise InputError(f"concatenate needs Episodes with the same fields and shapes, but got {layouts[:3]}.")
        numbering = words.joined([part._numbering for part in given])
        for part, each in zip(given, fields, strict=True):
            actions, old = part.actions, part._numbering
            if numbering.words and old.spaces is None:  # A table has the price 20, and a log the choice with that word.
                actions, old = words.with_numerals(actions, old, numbering.words, None)
            each["actions"] = words.renumbered(actions, old, numbering)
        joined = map_nest(lambda *own: np.concatenate([x.reshape(len(x), *own[0].shape[1:]) for x in own]), *fields)
        whole, checked = cls(**joined, spaces=numbering.spaces, action_words=numbering.words), notes[0].checked_against
        whole._notes = notes[0]._replace(
            guessed_words=numbering.guessed,
            observation_words=known.observation_words,
            unasked_rewards=all(each.unasked_rewards for each in notes),
            origin=None,
            checked_against=checked if all(each.checked_against == checked for each in notes) else None,
            other_rows=sum(each.other_rows for each in notes),
        )
        return whole

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a compressed `.npz` file. A failure leaves an older file as it was."""
        npz.write(Path(path).expanduser(), self._fields(), self._numbering, self._notes)

    @classmethod
    def load(
        cls,
        path: Any,
        *,
        spaces: Any = None,
        observation_columns: Any = None,
        action_columns: Any = None,
        episode_column: str | None = None,
        termination_column: str | None = None,
        truncation_column: str | None = None,
        reward_column: str | None = None,
        decimal: str | None = None,
        max_bytes: int = MAX_BYTES,
        action_words: Any = None,
        observation_words: Any = None,
        cost_column: str | None = None,
        probability_column: str | None = None,
        time_column: str | None = None,
        max_gap: float | None = None,
        empty_cells: str | None = None,
        ignored_columns: Any = None,
        one_step: bool = False,
        time_limit: int | None = None,
        missing_reward: float | str | None = None,
        id_columns: Any = None,
        rewards: Any = None,
        image_size: int | tuple[int, int] | None = None,
    ) -> Self:
        """Reads an `.npz` file, a table with one row a step, an actor's log, or a Minari or LeRobot dataset.

        Columns, and the arrays of another program's `.npz` file, are given by name or by a pattern with `*` and `?`.
        Letter case and spaces do not count. `describe` shows what was read.

        Args:
            path: The file or folder. A table is a CSV, TSV or Parquet file, or a pandas or polars frame. For Minari,
                a dataset's folder, its id, or the dataset itself.
            spaces: A `tfrl.Spaces`, an env, its id or a function that makes it. They check, shape and type the result.
            observation_columns: By default "obs*". A list gives an order, and a mapping each part of a nested space.
            action_columns: By default "action*". It takes a list or a mapping too.
            episode_column: Where its text changes, an episode ends. By default "episode", "episode_id" or the like.
            termination_column: By default "terminated", "terminal" or the like, if there is one.
            truncation_column: By default "truncated", "timeouts" or the like, if there is one.
            reward_column: By default "reward", "rewards" or "rews", if there is one and it holds numbers.
            decimal: "." or ",", for a table whose numbers leave that in doubt.
            max_bytes: A source that is larger when unpacked is refused before it is read.
            action_words: The words of an action column, in the order of the choices. For a nested action, a mapping
                from the names of its tensors to such lists. By default those that `spaces` has. Without `spaces` the
                default is alphabetical.
            observation_words: A mapping from the names of observation columns that hold words to lists of those. It
                makes the observation one vector, with a 0 or 1 for each word, which in a column that it leaves out
                are alphabetical. By default words stay strings.
            cost_column: Is subtracted from the rewards. By default "cost" or "costs", if there are no rewards.
            probability_column: How likely each action was. By default "probability", "propensity" or the like.
            time_column: Puts the rows in order, and truncates an episode wherever steps are missing.
            max_gap: The most time between two steps of an episode, in seconds or the column's own numbers. By default
                one and a half times the median, or 20 times for steps at irregular times.
            empty_cells: "refuse", the default; "skip", which leaves out the row and truncates the episode there; or
                "previous", which first fills an empty observation or action from the row before.
            ignored_columns: Those that have the name of a reward, a label or an end, but mean something else. Of a
                LeRobot dataset, any features to leave out, such as cameras.
            one_step: Each row is a decision by itself, and so an episode that terminates.
            time_limit: Episodes of this many steps were truncated, and shorter ones terminated unless a flag says
                otherwise. By default a round length that recurs, where the source does not tell the two apart.
                0 says that there was no limit.
            missing_reward: For an actor's log, what a step without a reward earned: a number, or "skip", which leaves
                the step out and truncates its episode there. By default its reward is NaN, which stands for unknown.
            id_columns: The observations whose numbers are names and not amounts. By default those such as "user_id".
            rewards: For a log of decisions, a table of further rewards. It has the columns "id" or "decision_id",
                "reward" or `reward_column`, and optionally "terminated" and "truncated".
            image_size: For a LeRobot dataset's cameras, the (height, width) of a frame, or the most that its longer
                side may have. By default that is 96. With `spaces`, frames take the size that those have.
        """
        options = {name: each for name, each in locals().items() if name not in ("cls", "path", "spaces", "max_bytes")}
        return cls.read(path, loading.spaces_of(spaces), options, whole_number("max_bytes", max_bytes))

    @classmethod
    @internal
    def read(
        cls, path: Any, spaces: Any, options: dict[str, Any], max_bytes: int = MAX_BYTES, *, check_actions: bool = True
    ) -> Self:
        _check_spaces(spaces)
        options = {name: value for name, value in options.items() if value is not None and value is not False}
        if spaces and spaces.action_words:
            options.setdefault("action_words", spaces.action_words)
        found = loading.read(path, spaces, max_bytes, options, check_actions=check_actions)
        parts = [cls._from_reader(*each, spaces, options, check_actions) for each in found]
        return parts[0] if len(parts) == 1 else cls.concatenate(parts)

    @classmethod
    def _from_reader(
        cls, fields: dict[str, Any], notes: Notes, spaces: Any, options: dict[str, Any], check_actions: bool
    ) -> Self:
        if spaces := spaces and spaces.for_steps(fields["observations"]):
            # Where a reader has chosen the columns, the caller may have listed them in another order.
            words.check_names(notes._replace(columns=None) if notes.roles else notes, spaces)
        stated = fields.pop("spaces", None)
        old = words.Numbering(fields.pop("action_words", None) or {}, stated, notes.guessed_words)
        fields["actions"], new = _numbered(fields["actions"], old, spaces, options.get("action_words"))
        if spaces is not None:
            for name in fields.keys() & {"observations", "final_observations", *["actions"] * check_actions}:
                space = spaces.action if name == "actions" else spaces.observation
                fields[name] = space.unflatten(checked_leaves(space, as_columns(name, fields[name])))
        episodes = cls(**fields, spaces=new.spaces, action_words=new.words if check_actions or old.words else None)
        episodes._notes = notes._replace(guessed_words=new.guessed)
        if "one_step" in options:
            episodes.terminations, episodes.truncations = np.ones(len(episodes), bool), np.zeros(len(episodes), bool)
            episodes.final_observations = episodes.unmarked_ends = None
        if spaces is not None and stated is None:
            episodes._check_bounds(spaces.observation, is_trusted=not check_actions)
        return episodes

    def save_raw(self, folder: str | os.PathLike[str], *, spaces: Spaces | None = None) -> None:
        """Writes a new folder with one headerless file for each step and tensor, as an exported policy has them.

        Args:
            folder: It must not exist, or be empty.
            spaces: Needed for episodes that have none of their own: give the actor's.
        """
        if (spaces := spaces or self.spaces) is None:
            raise InputError(
                "These episodes do not know their spaces, which decide the dtypes. Give spaces=actor.spaces."
            )
        inputs, outputs = (
            dict(zip(space.tensor_names, space.as_tensors(checked_leaves(space, field)), strict=True))
            for space, field in ((spaces.observation, self.observations), (spaces.action, self.actions))
        )
        raw.write(Path(folder).expanduser(), inputs, outputs)

    @property
    def _numbering(self) -> words.Numbering:
        return words.Numbering(self.action_words or {}, self.spaces, self._notes.guessed_words)

    @property
    def _names(self) -> Notes:
        """The words and the columns whose order counts. That of columns which are found by their keys does not."""
        names = self._notes.with_names_of(self.spaces or Notes())
        keys = self.observations if isinstance(self.observations, dict) else ()
        return names._replace(columns=[name for name in names.columns or [] if name not in keys])

    def _numbered_for(self, spaces: Spaces) -> Self:
        """Returns these episodes with their words numbered as the choices of these spaces."""
        words.check_names(self._names, spaces)
        if not self.action_words and (self.spaces or not spaces.action_words):
            return self
        result = copy.copy(self)
        result.actions, new = _numbered(self.actions, self._numbering, spaces, spaces.action_words)
        result.spaces, result.action_words = spaces if self.action_words or new.is_shifted else None, new.words
        result._notes = self._notes._replace(guessed_words=False)
        return result

    @internal
    def warn_outside(self, space: Space) -> None:
        """Checks the observations against their Boxes, once. Those that an env with this space gave are right."""
        is_own = self.spaces is not None and self.spaces.observation == space and not self._notes.origin
        self._check_bounds(space, is_trusted=is_own)

    def _check_bounds(self, space: Space, *, is_trusted: bool) -> None:
        if self._notes.checked_against != space:
            checking.check_bounds(space, self.observations, self._notes, is_trusted=is_trusted)
            self._notes = self._notes._replace(checked_against=space)

    def _fields(self) -> dict[str, Nest]:
        return {name: field for name in npz.FIELDS if (field := getattr(self, name)) is not None}


_UNKNOWN = {"costs": np.nan, "log_probs": np.nan, "model_versions": -1, "unmarked_ends": False, "ids": ""}
EpisodeSource: TypeAlias = Episodes | str | os.PathLike[str]


def _numbered(actions: Nest, old: words.Numbering, spaces: Spaces | None, given: Any) -> tuple[Nest, words.Numbering]:
    """Returns the actions in the shapes of any spaces, with their choices numbered in the order of the given words."""
    if spaces is not None:
        actions = spaces.action.unflatten(shaped_leaves(spaces.action, actions))
    given = words.checked(given, actions, spaces or old.spaces)
    if old.spaces is None:
        actions, old = words.with_numerals(actions, old, given, spaces)
    new = words.settled(old, spaces, given)
    return words.renumbered(actions, old, new), new


def _check_spaces(spaces: object) -> None:
    if not isinstance(spaces, Spaces | None):
        raise InputError(
            f"spaces is {spaces!r}, but must be a tfrl.Spaces: an actor's `spaces`, or tfrl.Spaces of an env's two."
        )


def is_episode_source(source: Any) -> bool:
    """Tells episodes, and what stands for them, from an env and its id."""
    return isinstance(source, Episodes) or loading.names_episodes(source)


def as_episodes(source: EpisodeSource, spaces: Spaces | None = None, *, one_step: bool = False) -> Episodes:
    """Lets a path or a data frame stand for the episodes in it, read for these spaces and with any `one_step`."""
    if isinstance(source, str | os.PathLike) or loading.is_frame(source):
        return Episodes.load(source, spaces=spaces, one_step=one_step)
    if loading.is_stream(source):
        raise InputError(
            "Only the fit of BC, FlowBC, IQL and Bandit takes a dataset. Give a part of it as tfrl.Episodes."
        )
    if not isinstance(source, Episodes):
        raise InputError(
            f"episodes is a {type(source).__name__}, but must be a tfrl.Episodes or the path of one. "
            "Make one with tfrl.Episodes(observations, actions, ...), or join some with tfrl.Episodes.concatenate."
        )
    return source._numbered_for(spaces.for_steps(source.observations)) if spaces else source
