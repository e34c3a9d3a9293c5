import json

import numpy as np
import pytest
from gymnasium import spaces

import tfrl

SPACES = [
    spaces.Discrete(3, start=-1),
    spaces.Box(-np.inf, np.inf, (2, 3), "float64"),
    spaces.Box(np.float32([-np.inf, 0.1]), np.float32([0.3, np.inf])),
    spaces.Box(0, 1, (), "float16"),
    spaces.Box(-(2**62) - 1, 2**62 + 1, (1,), "int64"),
]


@pytest.mark.parametrize("space", SPACES, ids=str)
def test_spaces_survive_strict_json(space):
    described = tfrl.Spaces(space, space)
    restored = tfrl.Spaces.from_json(json.loads(json.dumps(described.to_json(), allow_nan=False)))
    assert restored == described
    (leaf,) = restored.action.leaves
    assert (leaf.shape, leaf.dtype) == (space.shape, space.dtype)
    np.testing.assert_array_equal(leaf.low, getattr(space, "low", -1))


def test_different_spaces_are_unequal():
    described = [tfrl.Spaces(space, space) for space in [*SPACES, spaces.Discrete(3)]]
    assert [described.count(each) for each in described] == [1] * len(described)


@pytest.mark.parametrize(
    "space", [spaces.Text(5), spaces.Sequence(spaces.Discrete(2)), spaces.Graph(spaces.Discrete(2), None), 4], ids=str
)
def test_an_unsupported_space_is_named_with_what_would_work(space):
    with pytest.raises(tfrl.InputError, match=r"action_space is .*, but tfrl needs Gymnasium's Box"):
        tfrl.Spaces(spaces.Discrete(2), space)
