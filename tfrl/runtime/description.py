"""The contract of an exported policy: its signatures, its tensors, and what it says about itself."""

import dataclasses
import json
from typing import Self

from tfrl.errors import InputError, check_version
from tfrl.spaces import Spaces

FORMAT_VERSION = 1
GREEDY, SAMPLE, DESCRIBE = "serving_default", "sample", "tfrl_description"


@dataclasses.dataclass(frozen=True)
class Description:
    """What the `tfrl_description` signature returns. The names are those of the tensors, one for each leaf."""

    spaces: Spaces
    observation_names: list[str]
    action_names: list[str]
    noise_size: int
    state_size: int

    @classmethod
    def of(cls, spaces: Spaces, noise_size: int, state_size: int) -> Self:
        return cls(spaces, spaces.observation.tensor_names, spaces.action.tensor_names, noise_size, state_size)

    @classmethod
    def loads(cls, text: str | bytes, source: str) -> Self:
        try:
            data = json.loads(text)
            check_version(source, data["format_version"], FORMAT_VERSION)
            names = data["tensors"]
            spaces = Spaces.from_json(data["spaces"] | {"preprocessing": data["preprocessing"]})
            return cls(spaces, names["observation"], names["action"], data["noise_size"], data["state_size"])
        except InputError:
            raise
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(
                f"{source} is damaged: its description cannot be read. Copy or export it again."
            ) from error

    def input_names(self, *, sample: bool) -> list[str]:
        return [*self.observation_names, *["state"] * bool(self.state_size), *["noise"] * sample]

    @property
    def output_names(self) -> list[str]:
        return [*self.action_names, *["next_state"] * bool(self.state_size)]

    def dumps(self) -> str:
        spaces = self.spaces.to_json()
        data = {
            "format_version": FORMAT_VERSION,
            "preprocessing": spaces.pop("preprocessing"),
            "spaces": spaces,
            "tensors": {"observation": self.observation_names, "action": self.action_names},
            "noise_size": self.noise_size,
            "state_size": self.state_size,
        }
        return json.dumps(data, allow_nan=False)
