import functools
import json
import types

import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given

import tfrl
from tests.strategies import nested_spaces
from tfrl.runtime.description import Description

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


@given(nested_spaces())
def test_any_nesting_survives_json_and_flattening(space):
    described = tfrl.Spaces(space, space)
    assert tfrl.Spaces.from_json(json.loads(json.dumps(described.to_json(), allow_nan=False))) == described
    space.seed(0)
    members = [space.sample() for _ in range(3)]
    arrays = [np.array(column) for column in described.action.columns(members)]
    np.testing.assert_equal(described.action.rows(arrays), members)


def test_the_order_of_a_dict_counts_only_where_a_mask_follows_it():
    parts = [("a", spaces.Discrete(2)), ("b", spaces.Discrete(2))]
    first, second = (tfrl.Spaces(spaces.Discrete(1), spaces.Dict(order)) for order in (parts, parts[::-1]))
    assert first == second
    masked = spaces.Dict(action_mask=spaces.MultiBinary(4))
    assert tfrl.Spaces(masked, spaces.Dict(parts)) != tfrl.Spaces(masked, spaces.Dict(parts[::-1]))


def test_tensor_names_are_safe_and_distinct():
    bit = spaces.Discrete(2)
    space = spaces.Dict([("Arm pos", bit), ("arm", spaces.Dict(pos=bit)), ("é", spaces.Tuple([bit]))])
    description = Description.of(
        types.SimpleNamespace(
            gives_log_probs=True,
            gives_scores=False,
            spaces=tfrl.Spaces(space, bit),
            noise_size=2,
            noise_steps=1,
            state_size=0,
        )
    )
    assert description.observation_names == ["observation_arm_pos", "observation_arm_pos_2", "observation___0"]
    assert description.action_names == ["action"]


@pytest.mark.parametrize(
    ("observation", "message"),
    [
        (4, "observation_space is 4, but tfrl needs Gymnasium's Box"),
        (spaces.Dict({}), "holds nothing"),
        (spaces.Box(0, 1, (0,)), "holds nothing"),
        (spaces.Discrete(10**8), "over 10,000,000 choices"),
        (spaces.Discrete(2, start=2**40), "int32"),
        (functools.reduce(lambda inner, _: spaces.Tuple([inner]), range(33), spaces.Discrete(2)), "more than 32 deep"),
        (spaces.Dict(action_mask=spaces.MultiBinary(4)), r"have \[2, 3\] choices. Make it MultiBinary\(5\)"),
        (spaces.Dict(action_mask=spaces.Tuple([spaces.MultiBinary(5)])), r"Make it MultiBinary\(5\)"),
    ],
)
def test_a_space_beyond_the_limits_is_named(observation, message):
    with pytest.raises(tfrl.InputError, match=message):
        tfrl.Spaces(observation, spaces.MultiDiscrete([2, 3]))


@pytest.mark.parametrize(
    ("observation", "message"),
    [
        ({"cell": [3]}, r"observation\['image'\] is missing"),
        ({"cell": [4], "image": np.zeros((1, 5, 5))}, r"observation\['cell'\] is 4 in row 0, which is not in Discrete"),
        ({"cell": [3], "image": np.full((1, 5, 5), 0.5)}, r"observation\['image'\] does not fit .* holds fractions"),
        ({"cell": [3, 3], "image": np.zeros((1, 5, 5))}, r"different numbers of rows: \[2, 1\]"),
    ],
)
def test_a_wrong_part_of_an_observation_is_named(observation, message):
    space = spaces.Dict(cell=spaces.Discrete(4), image=spaces.Box(0, 255, (5, 5), "uint8"))
    with pytest.raises(tfrl.InputError, match=message):
        tfrl.Spaces(space, space).observation.to_tensors(observation)


def test_a_nested_batch_may_be_a_list_of_whole_values():
    space = spaces.Tuple([spaces.Discrete(4), spaces.Dict(place=spaces.Box(0, 9, (2,)))])
    rows = [(3, {"place": [1, 2]}), (0, {"place": [5, 6]})]
    tensors = tfrl.Spaces(space, space).observation.to_tensors(rows)
    assert [tensor.tolist() for tensor in tensors] == [[3, 0], [[1, 2], [5, 6]]]
