import inspect
import json

import gymnasium as gym
import keras
import numpy as np
import pytest

import tfrl
from tests.probes import Counter
from tests.roster import small
from tfrl.schedules import Cosine, Exponential, Linear


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"gama": 0.9}, "PPO has no setting 'gama'. Did you mean 'gamma'"),
        ({"n_epochs": 4}, "no setting 'n_epochs'. Choose from: activation, batch_norm"),
        ({"gamma": 1.5}, "gamma is 1.5, but must be a number at least 0 and at most 1"),
        ({"gamma": np.nan}, "gamma is nan"),
        ({"gamma": None}, "gamma is None"),
        ({"gamma": "0.9"}, "gamma is '0.9'"),
        ({"gamma": Linear(0.9, 0.99, 10)}, "gamma is Linear"),
        ({"learning_rate": Linear(1, -1, 10)}, "at least 0, or a schedule"),
        ({"batch_size": 2.5}, "batch_size is 2.5, but must be a whole number at least 1"),
        ({"passes": True}, "passes is True"),
        ({"max_grad_norm": 0}, "above 0, or None"),
        ({"normalize_rewards": "no"}, "must be True or False"),
        ({"network": "mlp"}, "network is 'mlp', but must be a Keras layer or model, or widths"),
        ({"value_network": (64, 0)}, "A width in value_network is 0"),
        ({"seed": -1}, "seed is -1"),
    ],
)
def test_a_bad_setting_is_named(settings, message):
    with pytest.raises(tfrl.InputError, match=message):
        tfrl.PPO(Counter(), **settings)


def test_the_config_is_json_and_makes_the_same_agent():
    agent = small("ppo", Counter(), gamma=np.float32(0.5), batch_size=1e2, entropy_weight=Cosine(0.1, 0, 50), seed=None)
    config = json.loads(json.dumps(agent.get_config(), allow_nan=False))
    twin = tfrl.PPO.from_config(config)
    assert (twin.gamma, twin.batch_size, twin.entropy_weight, twin.seed) == (0.5, 100, 0.1, agent.seed)
    assert twin.get_config() == agent.get_config()


def test_settings_show_in_the_signature_and_cannot_be_assigned():
    assert inspect.signature(tfrl.PPO).parameters["clip_range"].default == 0.2
    with pytest.raises(AttributeError, match=r"tfrl.load\(path, gamma=...\)"):
        small("ppo", Counter()).gamma = 0.5


def test_spaces_can_stand_for_an_env():
    spaces = tfrl.Spaces(gym.spaces.Discrete(3, start=5), gym.spaces.Discrete(2, start=-7))
    assert small("ppo", spaces).act(6) in (-7, -6)


def test_an_optimizer_by_name_gets_the_agents_rate_and_an_object_keeps_its_own():
    agent = small("ppo", Counter(), learning_rate=0.5)
    agent.compile("sgd")
    assert agent.optimizer.learning_rate.numpy() == 0.5
    agent.compile(keras.optimizers.SGD(0.25))
    assert agent.optimizer.learning_rate.numpy() == 0.25
    with pytest.raises(tfrl.InputError, match="override compute_loss"):
        agent.compile(loss="mse")


def test_two_schedules_for_one_rate_are_refused():
    agent = small("ppo", Counter(), learning_rate=Linear(0.1, 0, 100))
    with pytest.raises(tfrl.InputError, match="a callback sets the rate too"):
        agent.fit(Counter, 256, callbacks=[keras.callbacks.LearningRateScheduler(lambda _: 0.1)])
    agent.compile(keras.optimizers.SGD(keras.optimizers.schedules.CosineDecay(0.1, 100)))
    with pytest.raises(tfrl.InputError, match="a Keras schedule of its own"):
        agent.fit(Counter, 256)


@pytest.mark.parametrize(("schedule", "quarter"), [(Linear, 12.25), (Exponential, 8.0), (Cosine, 8.5 + 7.5 * 0.5**0.5)])
def test_schedules(schedule, quarter):
    assert [schedule(16, 1, 100)(steps) for steps in (0, 25, 100, 2**40)] == pytest.approx([16, quarter, 1, 1])


@pytest.mark.parametrize("arguments", [(1, 0, 10), (1, 2, 0), (np.inf, 2, 10)])
def test_a_bad_schedule(arguments):
    with pytest.raises(tfrl.InputError, match="must"):
        Exponential(*arguments)
