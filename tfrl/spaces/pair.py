"""An observation space and an action space together."""

from typing import Any, Self, TypeAlias

from tfrl.errors import InputError
from tfrl.spaces.mask import KEY, Mask
from tfrl.spaces.reading import read_space
from tfrl.spaces.space import Space

Preprocessing: TypeAlias = dict[str, dict[str, Any]] | None
"""For an Atari game, `{"atari": the keywords of tfrl.envs.make}`."""


class Spaces:
    """What a policy sees and does. Give an agent `Spaces(observation, action)` when there is no env to give.

    Args:
        observation: A Gymnasium space.
        action: A Gymnasium space.
        preprocessing: What tfrl found around an Atari game, so that its id alone makes the same env again.
    """

    def __init__(self, observation: Any, action: Any, *, preprocessing: Preprocessing = None) -> None:
        self.preprocessing = preprocessing
        self.observation = observation if isinstance(observation, Space) else read_space("observation", observation)
        self.action = action if isinstance(action, Space) else read_space("action", action)
        masked = any(path[:1] == (KEY,) for path in self.observation.paths)
        self.mask = Mask(self.observation, self.action) if masked else None

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Self:
        """The inverse of `to_json`."""
        pair = (Space.from_json(name, data[name]) for name in ("observation", "action"))
        return cls(*pair, preprocessing=data["preprocessing"])

    def to_json(self) -> dict[str, Any]:
        """Returns the spaces as an export's description has them."""
        pair = {space.name: space.to_json() for space in (self.observation, self.action)}
        return {**pair, "preprocessing": self.preprocessing}

    def _check_env(self, env: "Spaces") -> None:
        """Refuses an env with other spaces than these."""
        advice = "Use an env with the policy's spaces, wrappers included, or make a new agent for this one."
        if self.mask and not env.mask:
            advice = "It needs the mask: use tfrl.envs.with_action_mask, or --mask-actions at the command line."
        for ours, theirs in (self.observation, env.observation), (self.action, env.action):
            if ours != theirs:
                raise InputError(
                    f"The env's {ours.name}_space is {theirs}, but the policy was made for {ours}. {advice}"
                )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Spaces) and (self.observation, self.action) == (other.observation, other.action)

    def __repr__(self) -> str:
        return f"Spaces({self.observation}, {self.action})"
