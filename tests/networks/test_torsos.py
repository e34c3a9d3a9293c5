import gymnasium as gym
import keras
import numpy as np
import pytest
from gymnasium import spaces

import tfrl
from tests.roster import assert_same, small, state_of
from tfrl.networks import NatureCNN, TinyCNN
from tfrl.networks.encoder import Encoder

ROBOT = spaces.Dict(
    camera=spaces.Box(0, 255, (3, 36, 36), "uint8"),
    joints=spaces.Box(-1, 1, (5,)),
    action_mask=spaces.MultiBinary(2),
)


def both(observation):
    return tfrl.Spaces(observation, spaces.Discrete(2))


def kernels(observation, network=None):
    torso = tfrl.PPO(both(observation), network=network, share_network=True).policy.torso
    return sorted(tuple(weight.shape) for weight in torso.weights if weight.name == "kernel")


NATURE = [(3, 3, 64, 64), (4, 4, 32, 64), (8, 8, 3, 32), (64, 512)]


@pytest.mark.parametrize(
    ("observation", "network", "wanted"),
    [
        (spaces.Box(-1, 1, (2, 3)), None, [(6, 64), (64, 64)]),
        (spaces.Tuple([spaces.Discrete(32), spaces.MultiDiscrete([11, 2])]), None, [(45, 64), (64, 64)]),
        (spaces.Box(0, 255, (128,), "uint8"), (), []),
        (ROBOT["camera"], None, NATURE),
        (spaces.Box(0, 255, (8, 8, 3), "uint8"), None, [(3, 3, 3, 16), (3, 3, 16, 32), (128, 128)]),
        (spaces.Box(0, 255, (7, 7, 3), "uint8"), None, [(147, 64), (64, 64)]),
        (ROBOT, None, [*NATURE, (5, 64), (576, 64)]),
        (ROBOT, (8, 9, 10), [*NATURE, (5, 8), (520, 9), (9, 10)]),
        (ROBOT, {"camera": keras.layers.Conv2D(2, 36), "joints": (7,)}, [(36, 36, 3, 2), (5, 7), (9, 64)]),
        (ROBOT, keras.layers.Dense(3), [*NATURE, (517, 3)]),
    ],
)
def test_the_torso_follows_the_space(observation, network, wanted):
    assert kernels(observation, network) == sorted(wanted)


def test_a_model_with_several_inputs_gets_the_whole_dict():
    inputs = {"joints": keras.Input((5,), name="joints"), "camera": keras.Input((36, 36, 3), name="camera")}
    merged = keras.layers.Concatenate()([keras.layers.GlobalMaxPooling2D()(inputs["camera"]), inputs["joints"]])
    assert kernels(ROBOT, keras.Model(inputs, keras.layers.Dense(4)(merged))) == [(8, 4)]


@pytest.mark.parametrize(
    ("observation", "network", "message"),
    [
        (ROBOT, {"camra": (4,)}, "Did you mean 'camera'"),
        (ROBOT, {"joints": {"x": (4,)}}, r"network\['joints'\] is a dict, but what it is for is Box"),
        (spaces.Box(0, 255, (20, 20, 3), "uint8"), NatureCNN(), "at least 36×36"),
    ],
)
def test_a_network_that_does_not_fit_is_named(observation, network, message):
    with pytest.raises(tfrl.InputError, match=message):
        kernels(observation, network)


def test_a_tiny_cnn_is_saved_with_its_filters_and_activation(tmp_path):
    network, image = TinyCNN(filters=[2, 3, 4], features=5, activation="elu"), spaces.Box(0, 255, (16, 16, 3), "uint8")
    assert kernels(image, network) == [(3, 3, 2, 3), (3, 3, 3, 2), (3, 3, 3, 4), (16, 5)]
    small("ppo", both(image), network=network).save(tmp_path / "agent.keras")
    layers = tfrl.load(tmp_path / "agent.keras").policy._flatten_layers()
    (loaded,) = (layer for layer in layers if isinstance(layer, TinyCNN))
    assert [stage.activation for stage in loaded.stages if stage.weights] == [keras.activations.elu] * 4


def test_a_tiny_cnn_names_a_wrong_argument():
    with pytest.raises(tfrl.InputError, match="filters is 0"):
        TinyCNN(filters=[16, 0])
    with pytest.raises(tfrl.InputError, match="Did you mean 'elu'"):
        TinyCNN(activation="elus")


def test_a_dict_of_networks_is_saved(tmp_path):
    agent = small("ppo", both(ROBOT), network={"camera": NatureCNN(features=8), "joints": (7,)})
    agent.save(tmp_path / "agent.keras")
    assert_same(state_of(tfrl.load(tmp_path / "agent.keras")), state_of(agent))


@pytest.mark.parametrize(
    ("shape", "order"),
    [
        ((6, 7, 3), (0, 1, 2)),
        ((3, 6, 7), (1, 2, 0)),
        ((9, 6, 6), (1, 2, 0)),
        ((6, 6, 9), (0, 1, 2)),
        ((6, 7), (0, 1)),
        ((4, 6, 7, 3), (1, 2, 0, 3)),
    ],
)
def test_images_stay_uint8_until_they_are_scaled_with_the_channels_last(shape, order):
    space = spaces.Box(0, 255, shape, "uint8", seed=0)
    image, encoder = space.sample(), Encoder(both(space), normalize=None)
    assert (encoder.space.leaves[0].tensor_dtype, encoder.normalizer) == ("uint8", None)
    wanted = image.transpose(order)
    np.testing.assert_allclose(
        encoder.encode(image[None])[0][0], wanted.reshape(*wanted.shape[:2], -1) / 255, rtol=1e-6
    )


def test_choices_are_one_hot_and_only_boxes_are_normalised():
    space = spaces.Tuple(
        [
            spaces.Box(0, 9, (1,)),
            spaces.MultiDiscrete([2, 3], start=[5, -1]),
            spaces.Box(0, 9, (), int),
            spaces.MultiBinary(1),
        ]
    )
    encoder = Encoder(both(space), normalize=None)
    observations = np.float32([[1], [3]]), np.array([[5, 1], [6, -1]]), np.array([8, 4]), np.array([[1], [1]])
    encoder.update(encoder.moments(list(observations)))
    found = np.concatenate(encoder.encode(observations), axis=-1)
    np.testing.assert_allclose(found, [[-1, 1, 0, 0, 0, 1, 1, 1], [1, 0, 1, 1, 0, 0, -1, 1]], atol=1e-6)


class Signal(gym.Env):
    """One step: say whether `side` names the picture's bright half. Neither key is enough alone."""

    observation_space = spaces.Dict(picture=spaces.Box(0, 255, (1, 8, 8), "uint8"), side=spaces.Discrete(2))
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        bright, side = self.np_random.integers(2, size=2)
        picture = np.zeros((1, 8, 8), "uint8")
        picture[0, 4 * bright : 4 * bright + 4] = 255
        self.observation, self.answer = {"picture": picture, "side": side}, bright == side
        return self.observation, {}

    def step(self, action):
        return self.observation, float(action == self.answer), True, False, {}


@pytest.mark.verify
def test_the_default_torso_learns_from_pixels_and_another_key_together():
    agent, twin = (small("ppo", Signal, network=None, learning_rate=1e-3) for _ in range(2))
    for each in agent, twin:
        each.fit(Signal, 4096, verbose=0)
    assert_same(state_of(agent), state_of(twin))  # Convolutions run outside XLA, and repeat there too.
    assert agent.evaluate(Signal, 40, seed=0)["episode_return"] == 1


def test_none_is_a_keys_default_torso_and_false_leaves_it_out(tmp_path):
    space = spaces.Dict(a=spaces.Box(-1, 1, (2,)), b=spaces.Box(-1, 1, (3,)), c=spaces.Discrete(2))
    both = tfrl.Spaces(space, spaces.Box(-1, 1, (1,)))
    tfrl.PPO(both, seed=0, network={"a": None, "b": False, "c": False}).save(tmp_path / "agent.keras")
    agent = tfrl.load(tmp_path / "agent.keras")
    rows = {"a": [[0, 0], [0, 0], [1, 0]], "b": [[0, 0, 0], [1, 1, 1], [0, 0, 0]], "c": [0, 1, 0]}
    for actor in agent, tfrl.runtime.load(agent.export(tmp_path / "policy.tflite")):
        first, other_b_and_c, other_a = actor.act_batch(rows)[0]
        assert first == other_b_and_c != other_a
