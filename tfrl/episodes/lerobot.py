"""The folder of a LeRobot dataset, in version 2 or 3 of that format."""

import fnmatch
import json
import math
from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from tfrl.core import InputError, Leaf, Nest, Space, Spaces, missing_extra, suggest, whole_number
from tfrl.core.nests import leaves_of, map_nest
from tfrl.episodes import cameras
from tfrl.episodes.limits import check_size
from tfrl.episodes.notes import Notes

IMAGE_SIZE = 96
_CAMERAS = "video", "image"
_IN_ENVS = {"agent_pos": "observation.state", "pixels": "observation.image"}
"""The keys of LeRobot's own envs that are not the end of a feature's name."""
_PLACE = ["episode_index", "frame_index", "timestamp", "index"]
_NOT_SEEN = *_PLACE, "task", "action", "next.", "reward", "done", "is_"
_REWARD, _SUCCESS, _TASK = "next.reward", "next.success", "task_index"
_MOST_CHOICES = 1000


def read(folder: Path, spaces: Spaces | None, max_bytes: int, options: dict[str, Any]) -> tuple[dict[str, Any], Notes]:
    """Returns the arguments of `Episodes`. Without spaces, an observation has each feature under its own name."""
    try:
        import pyarrow
    except ImportError:
        raise missing_extra("Reading a LeRobot dataset", "lerobot") from None
    try:
        return _read(_Dataset(folder), spaces, max_bytes, options)
    except InputError:
        raise
    except (AttributeError, LookupError, OSError, TypeError, ValueError, pyarrow.ArrowException) as error:
        raise InputError(
            f"The LeRobot dataset {folder} is incomplete or damaged ({type(error).__name__}: {error}). Copy or "
            "download it again. A clone needs `git lfs pull`."
        ) from error


def _read(dataset: "_Dataset", spaces: Spaces | None, max_bytes: int, options: Any) -> tuple[dict[str, Any], Notes]:
    features, steps = dataset.features, int(dataset.lengths.sum())
    ignored = _matching(options.get("ignored_columns", []), list(features), "ignored_columns")
    usable = [name for name in features if name not in ignored]
    seen = _chosen("observation", options.get("observation_columns"), usable, spaces.observation if spaces else None)
    is_unseen = _TASK in usable and _TASK not in leaves_of(seen)
    if is_unseen and (count := len(np.unique(dataset.numbers([_TASK])[_TASK]))) > 1:
        if spaces or "observation_columns" in options:
            raise InputError(
                f"{dataset.folder} has {count} tasks, and the observation does not say which is meant, so a policy "
                f"would mix them. Add {_TASK!r} to observation_columns and to any space. If the tasks can be told "
                f"apart without it, give ignored_columns={_TASK!r}, which in a command is --ignored-columns {_TASK}."
            )
        seen[_TASK] = _TASK
    taken = _chosen("action", options.get("action_columns"), usable, spaces.action if spaces else None)
    shapes = {name: tuple(features[name]["shape"]) for name in [*leaves_of(seen), *leaves_of(taken)]}
    leaves = dict(zip(spaces.observation.flatten(seen), spaces.observation.leaves, strict=True)) if spaces else {}
    filmed = [name for name in shapes if features[name]["dtype"] in _CAMERAS]
    shapes |= {name: _frame_shape(name, features[name], options.get("image_size"), leaves.get(name)) for name in filmed}
    size = steps * sum(math.prod(shape) * (1 if name in filmed else 4) for name, shape in shapes.items())
    advice = f" Or give a smaller image_size, or leave out cameras with ignored_columns={filmed}." * bool(filmed)
    check_size(f"The LeRobot dataset {dataset.folder}", size, max_bytes, advice)
    dataset.check_has_videos([name for name in filmed if features[name]["dtype"] == "video"])

    outcomes = [name for name in (_REWARD, _SUCCESS) if name in usable]
    columns = dataset.numbers([*(name for name in shapes if name not in filmed), *outcomes, "timestamp"])
    columns |= {name: dataset.frames(name, shapes[name], columns["timestamp"].ravel()) for name in filmed}

    ends = np.zeros(steps, bool)
    ends[np.cumsum(dataset.lengths) - 1] = True
    # `next.done` is left unread: it does not say why an episode ended, and some datasets set it a step early.
    terminations = ends & (columns[_SUCCESS].ravel() != 0 if _SUCCESS in outcomes else False)
    observations, actions = (map_nest(columns.__getitem__, each) for each in (seen, taken))
    fields = {"observations": observations, "actions": actions, "terminations": terminations}
    fields |= dict.fromkeys(["truncations", "unmarked_ends"], ends & ~terminations)
    fields |= {"rewards": columns[_REWARD].ravel()} if _REWARD in outcomes else {}
    if spaces is None:
        structure = map_nest(lambda name: _observation(name, columns[name], name in filmed), seen)
        fields["spaces"] = Spaces(Space("observation", structure), Space("action", map_nest(_action, actions)))
    roles = {"observations": leaves_of(seen), "actions": leaves_of(taken), "outcomes": outcomes}
    notes = Notes(unasked_rewards=True).with_roles([name for name in features if name not in _PLACE], roles, 0)
    parts = {name: _part_names(features[name]) for name in shapes if name not in filmed}
    return fields, notes._replace(feature_names={name: each for name, each in parts.items() if each})


class _Dataset:
    """The files of a dataset, whose `meta` folder says which episodes there are and where each one is."""

    def __init__(self, folder: Path) -> None:
        import pandas as pd

        self.folder, self._info = folder, json.loads((folder / "meta" / "info.json").read_text("utf-8"))
        if (version := str(self._info.get("codebase_version")))[:3] not in ("v2.", "v3."):
            raise InputError(f"{folder} is in version {version}, but tfrl reads 2.0 to 3.0. Convert it with LeRobot.")
        self.features: dict[str, Any] = self._info["features"]
        if version.startswith("v2."):
            listed = pd.read_json(folder / "meta" / "episodes.jsonl", lines=True)
        else:
            listed = pd.concat(map(pd.read_parquet, sorted(folder.glob("meta/episodes/*/*.parquet"))))
        self._episodes = listed.sort_values("episode_index").to_dict("records")
        self.lengths = np.array([each["length"] for each in self._episodes], "int64")
        if len(self.lengths) < self._info["total_episodes"] or self.lengths.min() < 1:
            raise ValueError(f"meta lists {np.count_nonzero(self.lengths)} of {self._info['total_episodes']} episodes")

    def numbers(self, names: list[str]) -> dict[str, np.ndarray]:
        """Returns these features, with one row a step."""
        parts: dict[str, list[np.ndarray]] = {name: [] for name in names}
        for name in names:
            if not self.features[name]["dtype"].startswith(("float", "int", "uint", "bool")):
                raise InputError(
                    f"{name} holds {self.features[name]['dtype']}, not numbers. Add it to ignored_columns."
                )
        for table in self._tables(list(parts)):
            for name, found in parts.items():
                values = table[name].combine_chunks()
                values = getattr(values, "storage", values)  # Matrices have a type of Hugging Face's own.
                while hasattr(values, "flatten"):
                    values = values.flatten()
                if values.null_count:
                    raise ValueError(f"{name} has empty cells")
                found.append(values.to_numpy(zero_copy_only=False).reshape(len(table), *self.features[name]["shape"]))
        return {name: np.concatenate(found, axis=None if name == _TASK else 0) for name, found in parts.items()}

    def check_has_videos(self, names: list[str]) -> None:
        missing = {name: path for name in names for path in self._videos(name) if not path.is_file()}
        for path in missing.values():
            raise InputError(
                f"{path} does not exist. Download the videos, or leave them out with ignored_columns={list(missing)}, "
                f"which in a command is --ignored-columns {','.join(missing)}."
            )

    def frames(self, name: str, shape: tuple[int, ...], times: np.ndarray) -> np.ndarray:
        """Returns what a camera saw at each step."""
        out, starts = np.empty((len(times), *shape), "uint8"), np.cumsum(self.lengths) - self.lengths
        if self.features[name]["dtype"] == "image":
            cells = (cell.as_py() for table in self._tables([name]) for cell in table[name])
            cameras.read_pictures((cell["bytes"] or self._inside(cell["path"]) for cell in cells), out)
            return out
        offsets = np.repeat([each.get(f"videos/{name}/from_timestamp", 0.0) for each in self._episodes], self.lengths)
        rate = (self.features[name].get("info") or {}).get("video.fps") or self._info["fps"]
        if not (numbers := np.rint((offsets + times) * rate)).min() >= 0:
            raise ValueError("a timestamp is negative or missing")
        for path, episodes in self._videos(name).items():
            rows = np.concatenate([starts[each] + np.arange(self.lengths[each]) for each in episodes])
            cameras.read_video(path, numbers[rows].astype("int64"), out, rows)
        return out

    def _videos(self, name: str) -> dict[Path, list[int]]:
        places: dict[Path, list[int]] = {}
        for place, episode in enumerate(self._episodes):
            places.setdefault(self._path("video_path", episode, f"videos/{name}", name), []).append(place)
        return places

    def _tables(self, names: list[str]) -> Any:
        """Yields these columns of each episode in turn."""
        from pyarrow import parquet

        opened = table = None
        for episode in self._episodes:
            if (path := self._path("data_path", episode, "data")) != opened:
                opened, table = path, parquet.ParquetFile(path).read(list(dict.fromkeys([*names, *_PLACE[:2]])))
                labels, counts = (table[name].to_numpy() for name in _PLACE[:2])
            rows = np.flatnonzero(labels == episode["episode_index"])
            if len(rows) != episode["length"]:
                raise ValueError(f"episode {episode['episode_index']} has {len(rows)} steps of {episode['length']}")
            yield table.take(rows[np.argsort(counts[rows], kind="stable")])  # type: ignore[union-attr]

    def _path(self, template: str, episode: dict[str, Any], prefix: str, camera: str = "") -> Path:
        index = episode["episode_index"]
        places = {key: int(episode.get(f"{prefix}/{key}", 0)) for key in ("chunk_index", "file_index")}
        places |= {"episode_index": index, "episode_chunk": index // self._info.get("chunks_size", 1000)}
        return self._inside(self._info[template].format(video_key=camera, **places))

    def _inside(self, name: str) -> Path:
        if Path(name).anchor or ".." in PurePosixPath(name.replace("\\", "/")).parts:
            raise ValueError(f"it names the file {name}, which is outside its folder")
        return self.folder / name


def _matching(patterns: Any, names: list[str], option: str) -> list[str]:
    found: list[str] = []
    for pattern in [patterns] if isinstance(patterns, str) else patterns:
        if not (matches := fnmatch.filter(names, str(pattern))):
            raise InputError(
                f"{option} has {pattern!r}, which is no feature of the dataset. {suggest(str(pattern), names)}"
            )
        found += matches
    return list(dict.fromkeys(found))


def _chosen(role: str, given: Any, names: list[str], space: Space | None) -> Nest:
    """Returns the names of the features, nested as the observations or the actions will be."""
    option = f"{role}_columns"
    if isinstance(given, Mapping):
        return {key: _one(each, names, option) for key, each in given.items()}
    if space is not None and isinstance(space.structure, dict):
        offered = _matching(given, names, option) if given else names
        return {key: _feature_for(key, role, offered) for key in space.structure}
    if not given and role == "observation" and not fnmatch.filter(names, "observation*"):  # As in openpi's datasets.
        given = [name for name in names if not name.startswith(_NOT_SEEN)]
    found = _matching(given or f"{role}*", names, option)
    if space is not None or (role == "action" and len(found) == 1):
        return _one(found, names, option)
    return {name: name for name in found}


def _one(patterns: Any, names: list[str], option: str) -> str:
    if len(found := _matching(patterns, names, option)) > 1:
        raise InputError(f"One array is wanted, but there are the features {found}. Name one of them in {option}.")
    return found[0]


def _feature_for(key: str, role: str, names: list[str]) -> str:
    """Returns the feature that a key of the space stands for."""
    for name in key, f"{role}.{key}", f"{role}.images.{key}", _IN_ENVS.get(key):
        if name in names:
            return name
    raise InputError(
        f"The {role} space has the key {key!r}, but the dataset's features are {names}. Say which is which, as in "
        f"{role}_columns={{{key!r}: {names[0]!r}}}."
    )


def _frame_shape(name: str, feature: dict[str, Any], size: Any, leaf: Leaf | None) -> tuple[int, ...]:
    """Returns the size that a space or the caller wants. A lone number limits the longer side."""
    if leaf is not None:
        if leaf.shape[2:] != (3,) or leaf.dtype != "uint8":
            raise InputError(
                f"{name} is a camera, whose frames are uint8 of (height, width, 3), but the space has {leaf}."
            )
        return leaf.shape
    if isinstance(size, tuple | list) and len(size) == 2:
        return *(whole_number("image_size", side) for side in size), 3
    shape, longest = feature["shape"], whole_number("image_size", IMAGE_SIZE if size is None else size)
    sides = shape[1:] if shape[0] <= 4 < shape[-1] else shape[:2]
    return *(max(1, round(side * min(1, longest / max(sides)))) for side in sides), 3


def _observation(name: str, values: np.ndarray, is_camera: bool) -> Leaf:
    if name == _TASK:
        return Leaf("Discrete", np.array(0), np.array(int(values.max())))
    low, high, dtype = (0, 255, "uint8") if is_camera else (-np.inf, np.inf, "float32")
    return Leaf("Box", np.full(values.shape[1:], low, dtype), np.full(values.shape[1:], high, dtype))


def _action(values: np.ndarray) -> Leaf:
    """The stored dtype tells amounts from choices, since the positions of a mouse or a motor may well be whole."""
    if not np.isfinite(values).all():
        raise ValueError("an action is NaN or infinite")
    low, high = values.min(axis=0).astype("float64"), values.max(axis=0).astype("float64")
    if values.dtype.kind == "f" or (high - low).max() >= _MOST_CHOICES:
        return Leaf("Box", low.astype("float32"), high.astype("float32"))
    return Leaf("MultiDiscrete", low.astype("int64"), high.astype("int64"))


def _part_names(feature: dict[str, Any]) -> list[str]:
    """Returns the name of each number of a feature. They may be a list, a list in a list, or lists in a dict."""
    names = feature.get("names") or []
    flat = [str(name) for each in (names.values() if isinstance(names, dict) else names) for name in np.ravel(each)]
    return flat if len(flat) == math.prod(feature["shape"]) else []
