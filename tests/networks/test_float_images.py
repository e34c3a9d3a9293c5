"""Images of floats get the network that images of bytes get."""

import keras
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

import tfrl


def policy_for(box, **settings):
    return tfrl.A2C(tfrl.Spaces(box, Discrete(3)), seed=0, share_network=True, **settings)


@pytest.mark.parametrize(("shape", "high"), [((8, 8), 1), ((3, 12, 10), 1), ((12, 10, 3), 255)])
def test_they_act_as_the_same_images_in_bytes_do(shape, high):
    pixels = np.random.default_rng(0).integers(256, size=(4, *shape), dtype="uint8")
    in_bytes, in_floats = policy_for(Box(0, 255, shape, "uint8")), policy_for(Box(0, high, shape))
    assert (in_floats.count_params(), in_floats.policy.normalizer) == (in_bytes.count_params(), None)
    found = np.array(in_floats.policy.features(pixels * np.float32(high / 255)))
    np.testing.assert_allclose(found, in_bytes.policy.features(pixels), atol=1e-5)


@pytest.mark.parametrize(
    ("box", "settings"),
    [
        (Box(0, 1, (8, 24)), {}),
        (Box(0, 1, (5, 5)), {}),
        (Box(-np.inf, np.inf, (16, 16)), {}),
        (Box(0, 1, (16, 16)), {"float_images": False}),
        (Box(0, 1, (3, 16, 16)), {"network": keras.layers.Flatten()}),
    ],
)
def test_a_table_and_the_input_of_a_users_layer_stay_ordinary_boxes(box, settings):
    policy = policy_for(box, **settings).policy
    assert (policy.encoder.compute_output_shape(), policy.normalizer.mean.shape) == (
        [(None, *box.shape)],
        (box.low.size,),
    )


def test_their_exports_take_floats(tmp_path):
    agent = policy_for(Box(0, 1, (3, 8, 8)))
    for weight in agent.policy.head.weights:
        weight.assign(100 * weight)
    frames = np.random.default_rng(0).random((256, 3, 8, 8), "float32") ** 4
    episodes = tfrl.Episodes(frames, agent.predict(frames))
    for name, options in ("float", {}), ("int8", {"quantize": "int8", "calibration": episodes, "min_agreement": 0.9}):
        actor = tfrl.runtime.load(agent.export(tmp_path / f"{name}.tflite", verbose=False, **options))
        assert tfrl.verify(actor, episodes, min_agreement=0.9 if options else 1).passed
