"""The contract of an exported policy: its signatures, its tensors, and what it says about itself."""

import dataclasses
import json
import keyword
import re
from collections.abc import Collection
from typing import Any, NamedTuple, Self

import numpy as np

import tfrl
from tfrl.core import InputError, Leaf, Spaces, check_version

FORMAT_VERSION = 2
"""An export without strings, candidates or scores still has version 1, so that earlier runtimes open it."""
GREEDY, SAMPLE, DESCRIBE = "serving_default", "sample", "tfrl_description"
SAMPLE_WITH_LOG_PROB = "sample_with_log_prob"
"""It is apart from `sample`, whose REST clients would get an object in place of a list if it had a second output."""
SCORES = "scores"
"""Only a bandit has this."""
ACTING = GREEDY, SAMPLE, SAMPLE_WITH_LOG_PROB
"""The signatures that act. A SavedModel also has `DESCRIBE`, since TF Serving shows a client nothing but signatures."""
MARGIN = 0.05
"""The share of a calibrated range by which it may be passed. Ordinary episodes pass it a little, and lose nothing."""


class TensorSpec(NamedTuple):
    """The shape and the dtype of one row of a signature's tensor. None stands for any number of candidates."""

    shape: tuple[Any, ...]
    dtype: str


class Scaling(NamedTuple):
    """How an int8 tensor stands for real numbers: real = int8 × scale + offset. Both broadcast to one row."""

    scale: np.ndarray
    offset: np.ndarray

    def to_integers(self, reals: np.ndarray) -> np.ndarray:
        return np.rint((reals - self.offset) / self.scale).clip(-128, 127).astype("int8")

    def to_reals(self, integers: np.ndarray) -> np.ndarray:
        return integers * self.scale + self.offset


class Range(NamedTuple):
    """The values of an observation that an 8-bit policy tells apart. Both broadcast to one row."""

    low: np.ndarray
    high: np.ndarray


@dataclasses.dataclass(frozen=True)
class Description:
    """What an export says about itself. The names are those of the tensors, one for each leaf."""

    spaces: Spaces
    observation_names: list[str]
    action_names: list[str]
    noise_size: int
    state_size: int
    noise_steps: int = 1
    """For how many steps of an episode one draw of noise is held."""
    signatures: tuple[str, ...] = ACTING
    quantization: str | None = None
    scaling: dict[str, Scaling] = dataclasses.field(default_factory=dict)
    """The scaling of each tensor that is int8."""
    ranges: dict[str, Range] = dataclasses.field(default_factory=dict)
    """The range of each observation tensor that saturates beyond what calibration saw."""
    any_count: bool = False
    """Whether it takes any number of candidates."""
    takes_strings: bool = False
    """Whether the tensor of a Text holds strings, and not their codes."""
    release: str | None = tfrl.__version__
    """The version of tfrl that exported it. Those before 0.5.0 did not say."""

    @classmethod
    def of(cls, policy: Any) -> Self:
        spaces = policy.spaces
        names = spaces.observation.tensor_names, spaces.action.tensor_names
        signatures = GREEDY, SAMPLE, *[SAMPLE_WITH_LOG_PROB] * policy.gives_log_probs, *[SCORES] * policy.gives_scores
        return cls(spaces, *names, policy.noise_size, policy.state_size, policy.noise_steps, signatures)

    def for_requests(self) -> Self:
        """Returns this description for a SavedModel, which takes strings and candidates under their own names."""
        space, is_free = self.spaces.observation, self.spaces.candidates is not None
        names = self.observation_names
        if (space.has_text or is_free) and space.entries:
            taken = {"noise", *["state"] * bool(self.state_size)}
            spellings = [path[-1] for path in space.paths], ["_".join(map(str, path)) for path in space.paths]
            usable = [[name for name in each if isinstance(name, str) and name not in taken] for each in spellings]
            names = next((each for each in usable if len(set(each)) == len(names)), names)
        return dataclasses.replace(self, observation_names=names, any_count=is_free, takes_strings=space.has_text)

    def keywords(self) -> dict[str, str]:
        """Returns what TensorFlow's Python functions call each observation. They take only plain identifiers."""
        pairs = zip(self.observation_names, self.spaces.observation.tensor_names, strict=True)
        return {
            name: name if re.fullmatch("[a-z][a-z0-9_]*", name) and not keyword.iskeyword(name) else plain
            for name, plain in pairs
        }

    @classmethod
    def loads(cls, text: str | bytes, source: str) -> Self:
        try:
            data = json.loads(text)
            check_version(source, data["format_version"], FORMAT_VERSION)
            return cls(
                Spaces.from_json(data["spaces"] | {"preprocessing": data["preprocessing"]}),
                data["tensors"]["observation"],
                data["tensors"]["action"],
                data["noise_size"],
                data["state_size"],
                data["noise_steps"],
                tuple(data["signatures"]),
                data["quantization"],
                _named_arrays(Scaling, data["scaling"]),
                _named_arrays(Range, data.get("ranges", {})),
                data.get("any_count", False),
                data.get("takes_strings", False),
                data.get("tfrl"),
            )
        except InputError:
            raise
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise InputError(
                f"{source} is damaged: its description cannot be read. Copy or export it again."
            ) from error

    def dumps(self) -> str:
        spaces = self.spaces.to_json()
        is_new = self.spaces.observation.has_text or "candidates" in spaces or SCORES in self.signatures
        data = {
            "format_version": FORMAT_VERSION if is_new else 1,
            "tfrl": self.release,
            "preprocessing": spaces.pop("preprocessing"),
            "spaces": spaces,
            "tensors": {"observation": self.observation_names, "action": self.action_names},
            "noise_size": self.noise_size,
            "noise_steps": self.noise_steps,
            "state_size": self.state_size,
            "signatures": self.signatures,
            "quantization": self.quantization,
            "scaling": {name: each._asdict() for name, each in self.scaling.items()},
            **({"ranges": {name: each._asdict() for name, each in self.ranges.items()}} if self.ranges else {}),
            **({"any_count": self.any_count, "takes_strings": self.takes_strings} if is_new else {}),
        }
        return json.dumps(data, allow_nan=False, default=_shortest)

    def inputs(self, signature: str) -> dict[str, TensorSpec]:
        """Returns a signature's inputs, in the order in which a policy takes them."""
        if signature == DESCRIBE:
            return {"index": TensorSpec((), "int32")}
        widths = {"state": self.state_size, "noise": self.noise_size * (signature not in (GREEDY, SCORES))}
        leaves, names = self.spaces.observation.leaves, self.observation_names
        specs = self._specs(names, leaves, widths)
        for name, leaf, is_listed in zip(names, leaves, self.spaces.listed_leaves(), strict=True):
            shape = (None, *leaf.shape[1:]) if is_listed and self.any_count else leaf.shape
            dtype = "string" if leaf.kind == "Text" and self.takes_strings else specs[name].dtype
            specs[name] = TensorSpec(shape, dtype)
        return specs | ({"noise": TensorSpec((None,), "float32")} if self.any_count and widths["noise"] else {})

    def outputs(self, signature: str) -> dict[str, TensorSpec]:
        """Returns a signature's outputs, in the order in which a policy gives them."""
        if signature == DESCRIBE:
            return {"description": TensorSpec((), "string")}
        if signature == SCORES:
            count = None if self.any_count else self.spaces.action.leaves[0].branches[0]
            return {"scores": TensorSpec((count,), "float32")}
        specs = self._specs(self.action_names, self.spaces.action.leaves, {"next_state": self.state_size})
        return specs | ({"log_prob": TensorSpec((), "float32")} if signature == SAMPLE_WITH_LOG_PROB else {})

    def limits(self) -> dict[str, Range]:
        """Returns the limits beyond which an observation counts as saturated, each as long as its flat tensor."""
        found = {}
        for name, leaf in zip(self.observation_names, self.spaces.observation.leaves, strict=True):
            ends: Any = self.ranges.get(name)
            if not self.ranges and name in self.scaling and leaf.kind == "Box" and not leaf.image_axes:
                # An earlier release recorded no ranges.
                ends = [self.scaling[name].to_reals(np.array(sign * 128 * (1 + 2 * MARGIN))) for sign in (-1, 1)]
            if ends:
                found[name] = Range(*(np.broadcast_to(end, leaf.shape).ravel() for end in ends))
        return found

    def _specs(self, names: list[str], leaves: list[Leaf], widths: dict[str, int]) -> dict[str, TensorSpec]:
        specs = {name: TensorSpec(leaf.shape, leaf.tensor_dtype) for name, leaf in zip(names, leaves, strict=True)}
        specs |= {name: TensorSpec((width,), "float32") for name, width in widths.items() if width}
        return {name: spec._replace(dtype="int8") if name in self.scaling else spec for name, spec in specs.items()}


def _shortest(values: np.ndarray) -> Any:
    """Spells float32s in the fewest digits that give them back. An image may have two for each pixel."""
    return values.astype("float32").astype(str).astype("float64").tolist()


def _named_arrays(kind: Any, data: dict[str, Any]) -> dict[str, Any]:
    return {name: kind(*(np.array(each[field], "float32") for field in kind._fields)) for name, each in data.items()}


def foreign_model(source: str, signatures: Collection[str]) -> InputError:
    return InputError(
        f"{source} was not exported by tfrl: it has no description, and its signatures are {sorted(signatures)}. "
        "Write a policy with `agent.export` or `tfrl export`."
    )
