"""Every kind of Keras network, in every role, survives saving, copying, a backup and an export."""

import copy
import random

import gymnasium as gym
import keras
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, Tuple
from keras import layers

import tfrl
from tests.networks import zoo
from tests.probes import Sampled
from tests.roster import assert_same, differ, small, state_of

VECTOR, AMOUNT = Box(-1, 1, (3,)), Box(-1, 1, (1,))
ROLES = {
    "ppo": ("ppo", VECTOR, lambda make: {"network": make(3)}),
    "dqn": ("dqn", VECTOR, lambda make: {"network": make(3)}),
    "sac": ("sac", VECTOR, lambda make: {"network": make(3), "value_network": make(3)}),
    "keys": ("a2c", Dict(a=VECTOR, b=VECTOR), lambda make: {"network": dict.fromkeys("ab", make(3))}),
    "curiosity": ("impala", VECTOR, lambda make: {"curiosity": tfrl.ICM(network=make(3), width=4)}),
    "discriminator": ("gail", VECTOR, lambda make: {"discriminator_network": make(4), "gradient_penalty": 0}),
    "memory": ("bc", VECTOR, lambda make: {"network": make(3), "memory": layers.GRUCell(2, activation=zoo.soft_sign)}),
    "c51": ("c51", VECTOR, lambda make: {"network": make(3), "dueling": True}),
    "td3": ("td3", VECTOR, lambda make: {"network": make(3)}),
}
SINGLE_ROLES = list(ROLES)


def in_keys_and_discriminator(make):
    return {"network": dict.fromkeys("ab", make(3)), "discriminator_network": make(7), "gradient_penalty": 0}


def before_memory_and_in_curiosity(make):
    return ROLES["memory"][2](make) | ROLES["curiosity"][2](make)


ROLES |= {
    "gail+keys": ("gail", Dict(a=VECTOR, b=VECTOR), in_keys_and_discriminator),
    "dqn+curiosity+memory": ("dqn", VECTOR, before_memory_and_in_curiosity),
    "c51+curiosity+memory": ("c51", VECTOR, lambda make: before_memory_and_in_curiosity(make) | {"dueling": True}),
}


def make_agent(kind, role, seed):
    """Returns an agent whose weights are all its own, and its env."""
    algorithm, observation, settings = ROLES[role]
    choices = random.Random(f"{kind.__name__} {role} {seed}")
    env = Sampled(observation, Discrete(3) if algorithm in ("dqn", "c51") else AMOUNT)
    agent = small(algorithm, env, **settings(lambda width: kind(width, lambda *options: choices.choice(options))))
    noise = np.random.default_rng(seed)
    for weight in agent.trainable_weights:
        weight.assign_add(noise.normal(0, 0.3, weight.shape).astype("float32"))
    return agent, env


def assert_survives(agent, env, folder):
    episodes = tfrl.record(agent, env, steps=30, seed=0)
    agent.save(folder / "agent.keras")
    twin = copy.deepcopy(tfrl.load(folder / "agent.keras", zoo.CUSTOM))  # Keras copies by saving and loading again.
    assert_same(state_of(twin), state_of(agent))
    for actor in twin, tfrl.runtime.load(twin.export(folder / "policy.tflite", verbose=False)):
        assert tfrl.verify(actor, episodes, min_agreement=1).passed


def cases():
    """Yields each kind in one role, of which `make test` takes every other.

    `make verify` also puts each kind in every place that takes a network, with one agent of each family.
    """
    for row, kind in enumerate(zoo.KINDS):
        own = SINGLE_ROLES[row % len(SINGLE_ROLES)]
        families = "gail+keys", ("dqn", "c51")[row % 2] + "+curiosity+memory", ("td3", "sac")[row // 2 % 2]
        for role in dict.fromkeys([own, *families]):
            marks = [pytest.mark.backends] * (role == own) + [pytest.mark.verify] * (role != own or row % 2)
            yield pytest.param(kind, role, marks=marks, id=f"{kind.__name__}-{role}")


@pytest.mark.parametrize(("kind", "role"), list(cases()))
def test_a_random_network_is_saved_copied_and_exported(kind, role, tmp_path):
    assert_survives(*make_agent(kind, role, seed=0), tmp_path)


@pytest.mark.backends
@pytest.mark.parametrize(
    "kind", [each if each is zoo.nested else pytest.param(each, marks=pytest.mark.verify) for each in zoo.KINDS]
)
def test_it_learns_and_comes_back_from_a_backup(kind, tmp_path):
    agents = []
    for _ in range(2):
        agent, env = make_agent(kind, "ppo", seed=1)
        before = agent.policy.torso.get_weights()
        agent.fit(env, 64, callbacks=[tfrl.callbacks.Backup(tmp_path, keep=True)], verbose=0)
        assert differ(before, agent.policy.torso.get_weights())
        agents.append(agent)
    assert_same(*map(state_of, agents))


def several_inputs(nest):
    features = layers.Concatenate()([layers.Dense(2)(each) for each in keras.tree.flatten(nest)] * 2)
    return keras.Model(nest, features)


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize(
    ("space", "inputs"),
    [
        (Dict(b=VECTOR, a=AMOUNT), lambda: {"b": keras.Input((3,), name="b"), "a": keras.Input((1,), name="a")}),
        (Tuple([VECTOR, AMOUNT]), lambda: [keras.Input((3,)), keras.Input((1,))]),
        (Dict(a=VECTOR), lambda: {"a": keras.Input((3,), name="a")}),
    ],
    ids=["dict", "list", "one key"],
)
def test_a_functional_model_with_nested_inputs(space, inputs, tmp_path):
    env = Sampled(space, AMOUNT)
    assert_survives(small("ppo", env, network=several_inputs(inputs())), env, tmp_path)


def test_a_layer_that_two_nested_models_share_is_refused_rather_than_untied():
    inputs, tied = keras.Input((3,)), layers.Dense(3, name="tied")
    network = keras.Model(inputs, tied(keras.Sequential([tied])(inputs)))
    with pytest.raises(tfrl.InputError, match="the layer 'tied' in two of its nested models"):
        small("ppo", Sampled(VECTOR, AMOUNT), network=network)


def test_a_subclassed_model_whose_arguments_keras_would_forget_is_refused():
    with pytest.raises(tfrl.InputError, match="Residual whose arguments are not its defaults"):
        small("ppo", Sampled(VECTOR, AMOUNT), network=zoo.Residual(8))
    assert small("ppo", Sampled(VECTOR, AMOUNT), network=zoo.Configured(8)).policy.width == 8


def test_a_subclass_that_keras_does_not_know_is_copied():
    class Mine(tfrl.PPO):
        pass

    agent = small(Mine, gym.make("CartPole-v1"), network=zoo.Gate())
    for original in agent, agent.policy:
        twin = copy.deepcopy(original)
        assert type(twin) is type(original)
        assert_same(twin.get_weights(), original.get_weights())
