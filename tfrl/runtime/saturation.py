"""Noticing that an 8-bit policy is given observations beyond those that it was calibrated on."""

import warnings

import numpy as np

from tfrl.runtime.description import Description, Range, Scaling

MARGIN = 0.05
"""The share of a calibrated range by which it may be passed. Ordinary episodes pass it a little, and lose nothing."""


def tolerated(description: Description) -> dict[str, Range]:
    """Returns the limits beyond which a step counts as saturated, each as long as its flat tensor."""
    found = {}
    for name, leaf in zip(description.observation_names, description.spaces.observation.leaves, strict=True):
        known = description.ranges.get(name)
        if not description.ranges and name in description.scaling and leaf.kind == "Box" and not leaf.image_axes:
            known = _of_scaling(description.scaling[name])  # An earlier release recorded no ranges.
        if known:
            found[name] = Range(*(np.broadcast_to(end, leaf.shape).ravel() for end in known))
    return found


def _of_scaling(scaling: Scaling) -> Range:
    return Range(*(scaling.to_reals(np.array(sign * 128 * (1 + 2 * MARGIN))) for sign in (-1, 1)))


class Saturation:
    """A count of the steps whose observations were beyond an 8-bit policy's ranges. The first is a warning."""

    def __init__(self, description: Description) -> None:
        self.steps, self.warns = 0, True
        self.limits = [
            (description.observation_names.index(name), name, *each) for name, each in tolerated(description).items()
        ]

    def watch(self, inputs: list[np.ndarray]) -> None:
        beyond = np.zeros(len(inputs[0]), bool)
        for index, name, low, high in self.limits:
            rows = inputs[index].reshape(len(beyond), -1)
            outside = (rows < low) | (rows > high)
            beyond |= outside.any(axis=1)
            if self.warns and beyond.any():
                self.warns = False
                row, column = np.argwhere(outside)[0]
                warnings.warn(
                    f"Element {column} of {name} is {rows[row, column]:.4g}, but this 8-bit policy was calibrated and "
                    f"checked for {low[column]:.4g} to {high[column]:.4g}, and reads it as the end of that range. "
                    "Unless a sensor has failed, export it again with calibration episodes that cover this. This "
                    "warning comes only once: the actor's saturated_steps counts such steps.",
                    stacklevel=1,
                )
        self.steps += int(beyond.sum())
