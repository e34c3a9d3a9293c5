"""Measuring how much continuous actions jump from step to step."""

import numpy as np

from tfrl.core import Space
from tfrl.evaluation.playing import Move


class ActionChange:
    """The mean absolute change of the action's Box elements, within the episodes that have the first numbers."""

    def __init__(self, space: Space, episodes: int) -> None:
        self._boxes = [index for index, leaf in enumerate(space.leaves) if leaf.kind == "Box"]
        self._episodes, self._total, self._count = episodes, 0.0, 0
        self._latest: dict[tuple[int, int], np.ndarray] = {}

    def watch(self, move: Move) -> None:
        if not self._boxes:
            return
        rows = np.hstack([move.actions[index].reshape(len(move.numbers), -1) for index in self._boxes], dtype="float64")
        for env, (number, row, real) in enumerate(zip(move.numbers, rows, move.step.real, strict=True)):
            if real and number < self._episodes:
                if (number, env) in self._latest:
                    self._total += float(abs(row - self._latest[number, env]).mean())
                    self._count += 1
                self._latest[number, env] = row

    def scores(self) -> dict[str, float]:
        return {"action_change": self._total / max(1, self._count)} if self._boxes else {}
