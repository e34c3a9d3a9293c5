"""Holding recorded observations and actions against a space."""

import numpy as np

from tfrl.core import InputError, Leaf, Nest, Space, Spaces
from tfrl.core.action_mask import KEY as MASK_KEY
from tfrl.core.leaf import with_shape
from tfrl.core.nests import leaves_of, map_nest


def checked_steps(spaces: Spaces, observations: Nest, actions: Nest) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """`checked_leaves` of both, for steps to learn from: each action must also be one that its mask allowed."""
    leaves = checked_leaves(spaces.observation, observations), checked_leaves(spaces.action, actions)
    if spaces.mask:
        spaces.mask.check_actions(*leaves)
    return leaves


def checked_leaves(space: Space, field: Nest) -> list[np.ndarray]:
    """Checks recorded observations or actions against a space, and returns their leaves in its dtypes."""
    leaves = shaped_leaves(space, field)
    space.to_tensors(space.unflatten(leaves))
    return [part.astype(leaf.dtype, copy=False) for leaf, part in zip(space.leaves, leaves, strict=True)]


def shaped_leaves(space: Space, field: Nest) -> list[np.ndarray]:
    """Checks the nesting and the shapes alone. Axes of size 1 are added or dropped.

    Entries of the observations that the space lacks are left out, since they may be privileged ones.
    """
    if space.name == "observation" and isinstance(field, dict) and space.entries.keys() <= field.keys():
        field = {key: part for key, part in field.items() if key in space.entries or key == MASK_KEY} or field
    if len(leaves_of(field)) != len(space.leaves) or isinstance(field, np.ndarray) != isinstance(space.structure, Leaf):
        shapes = map_nest(lambda leaf: [*leaf.shape[1:]], field)
        raise InputError(
            f"The episodes' {space.name}s have the shapes {shapes}, but the {space.name}_space is {space}."
        )
    leaves = []
    for leaf, label, part in zip(space.leaves, space.labels, space.flatten(field), strict=True):
        try:
            leaves.append(with_shape(part, (len(part), *leaf.shape)))
        except ValueError:
            raise InputError(
                f"The episodes' {label} has shape {part.shape[1:]}, but its space is {leaf}. "
                "Use episodes from the same env, wrappers included."
            ) from None
    return leaves
