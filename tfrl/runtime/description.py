"""The contract of an exported policy: its signatures, its tensors, and what it says about itself."""

import dataclasses
import itertools
import json
import re
from typing import Self

from tfrl.errors import InputError, check_version
from tfrl.spaces import Space, Spaces

FORMAT_VERSION = 1
GREEDY, SAMPLE, DESCRIBE = "serving_default", "sample", "tfrl_description"


@dataclasses.dataclass(frozen=True)
class Description:
    """What the `tfrl_description` signature returns. The names are those of the tensors, one for each leaf."""

    spaces: Spaces
    observation_names: list[str]
    action_names: list[str]
    noise_size: int

    @classmethod
    def of(cls, spaces: Spaces, noise_size: int) -> Self:
        return cls(spaces, _tensor_names(spaces.observation), _tensor_names(spaces.action), noise_size)

    @classmethod
    def loads(cls, text: str | bytes, source: str) -> Self:
        try:
            data = json.loads(text)
            check_version(source, data["format_version"], FORMAT_VERSION)
            names = data["tensors"]
            return cls(Spaces.from_json(data["spaces"]), names["observation"], names["action"], data["noise_size"])
        except InputError:
            raise
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(
                f"{source} is damaged: its description cannot be read. Copy or export it again."
            ) from error

    def dumps(self) -> str:
        data = {
            "format_version": FORMAT_VERSION,
            "spaces": self.spaces.to_json(),
            "tensors": {"observation": self.observation_names, "action": self.action_names},
            "noise_size": self.noise_size,
        }
        return json.dumps(data, allow_nan=False)


def _tensor_names(space: Space) -> list[str]:
    """Joins each leaf's keys with `_`, in the characters that TensorFlow keeps, and numbers names that then collide."""
    names: list[str] = []
    for path in space.paths:
        stem = re.sub(r"[^a-z0-9]", "_", "_".join([space.name, *map(str, path)]).lower())
        candidates = itertools.chain([stem], (f"{stem}_{number}" for number in itertools.count(2)))
        names.append(next(name for name in candidates if name not in names))
    return names
