"""What the check of an export measured."""

import dataclasses
from pathlib import Path
from typing import Any

from tfrl.export.runtimes import summary

_SHOWN_ERRORS = 4


@dataclasses.dataclass(frozen=True)
class ExportReport:
    """What the check of an export measured. It prints as a summary.

    Without a C compiler nothing is measured of plain C, so `steps` is 0, and the figures are None.

    Attributes:
        size: The model's bytes. For plain C, those of its weights and other constants.
        latency: The median seconds of one `act` on this machine. With chunks of actions, the mean over a chunk's steps.
        steps: How many steps were compared.
        agreement: The share of them on which the greedy action agrees, ties aside, for its worst element.
        max_error: The largest error of any element, as a share of its range. Another choice counts as 1.
        distilled: Whether the file holds a classifier of the greedy choice, in place of the action values.
        episode_return: With a `validation_env`, the export's mean return there.
        agent_return: The agent's, on the same episodes.
        random_return: That of uniformly random actions.
        checked_in: The runtime that ran the export.
        arena_size: The bytes of arena that LiteRT for Microcontrollers needed, if that ran it.
        errors: For each action tensor, `max_error` of each of its elements.
        info: For each of `info_keys`, its mean for the `export`, the `agent` and `random` actions. Under a
            `cost_limit`, also that of `episode_cost`.
        update_error: For a trainable file, the most that a weight differs from the agent's after one update in both.
            Above 1 it is relative to the weight.
        runtimes: For a `.tflite` file, each of LiteRT's runtimes with the reason why it cannot run the file, or None.
        slowest_latency: That of the step which plans a chunk. Without chunks it is `latency`.
    """

    path: Path
    quantize: str | None
    size: int
    latency: float | None = None
    steps: int = 0
    agreement: float | None = None
    max_error: float | None = None
    distilled: bool = False
    episode_return: float | None = None
    agent_return: float | None = None
    random_return: float | None = None
    checked_in: str = ""
    arena_size: int | None = None
    errors: dict[str, list[float]] = dataclasses.field(default_factory=dict, hash=False)
    info: dict[str, dict[str, float]] = dataclasses.field(default_factory=dict, hash=False)
    update_error: float | None = None
    runtimes: dict[str, str | None] = dataclasses.field(default_factory=dict, hash=False)
    slowest_latency: float | None = None

    def __str__(self) -> str:
        kind = (self.quantize or "float32") + ", distilled" * self.distilled
        text = f"Wrote {self.path} ({kind}): {self.size / 1e3:,.0f} kB"
        if self.latency is None:
            return (
                f"{text}. The C has not been run, since there is no C compiler here: call its self-test where you "
                "compile it. Only the graph that it was written from has passed the check, in LiteRT."
            )
        text += f", {self.latency * 1e6:,.0f} µs an action"
        slowest = self.slowest_latency or 0
        text += f" on average, and {slowest * 1e6:,.0f} µs for the slowest. " if slowest > self.latency else ". "
        text += f"It agrees with the agent on {self.agreement:.1%} of {self.steps:,} steps."
        errors = [(name, index, error) for name, each in self.errors.items() for index, error in enumerate(each)]
        if moved := sorted((each for each in errors if 0 < each[2] < 1), key=lambda each: -each[2])[:_SHOWN_ERRORS]:
            listed = ", ".join(f"{error:.2g} in {name}[{index}]" for name, index, error in moved)
            text += f" Its largest error, as a share of the range, is {listed}."
        if self.episode_return is not None:
            returns = {"export": self.episode_return, "agent": self.agent_return, "random": self.random_return}
            figures: list[tuple[str, Any]] = [("return", returns), *self.info.items()]
            for name, each in figures:
                found, agent, random = (f"{each[who]:.5g}" for who in returns)
                text += f" Its {name} is {found}, the agent's {agent}, and a random policy's {random}."
        if self.update_error is not None:
            text += f" After one update in both, their weights differ by at most {self.update_error:.1g}."
        arena = f", with an arena of {self.arena_size:,} bytes" if self.arena_size else ""
        text += f" It was checked in {self.checked_in}{arena}." * bool(self.checked_in)
        return f"{text} {summary(self.runtimes)}" if self.runtimes else text
