"""What the check of an export measured."""

import dataclasses
from pathlib import Path


@dataclasses.dataclass(frozen=True)
class ExportReport:
    """What the check of an export measured. It prints as a summary.

    Attributes:
        size: The model's bytes.
        latency: The median seconds of one `act` on this machine.
        steps: How many steps were compared.
        agreement: The share of them on which the greedy action agrees, ties aside, for its worst element.
        max_error: The largest error of any element, as a share of its range. Another choice counts as 1.
        distilled: Whether the file holds a classifier of the greedy choice, in place of the action values.
        episode_return: With a `validation_env`, the export's mean return there.
        agent_return: The agent's, on the same episodes.
        random_return: That of uniformly random actions.
    """

    path: Path
    quantize: str | None
    size: int
    latency: float
    steps: int
    agreement: float
    max_error: float
    distilled: bool
    episode_return: float | None = None
    agent_return: float | None = None
    random_return: float | None = None

    def __str__(self) -> str:
        kind = (self.quantize or "float32") + ", distilled" * self.distilled
        text = (
            f"Wrote {self.path} ({kind}): {self.size / 1e3:,.0f} kB, {self.latency * 1e6:,.0f} µs an action. "
            f"It agrees with the agent on {self.agreement:.1%} of {self.steps:,} steps."
        )
        if 0 < self.max_error < 1:
            text += f" Its largest error is {self.max_error:.2g} of the action's range."
        if self.episode_return is None:
            return text
        return (
            f"{text} Its return is {self.episode_return:.5g}, the agent's {self.agent_return:.5g}, "
            f"and a random policy's {self.random_return:.5g}."
        )
