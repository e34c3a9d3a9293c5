import json
import zipfile

import keras
import numpy as np
import pytest

import tfrl
from tests.probes import Counter
from tests.roster import assert_same, small, state_of


@pytest.fixture
def saved(cartpole_agent, tmp_path):
    cartpole_agent.save(tmp_path / "new" / "agent.keras")
    return tmp_path / "new" / "agent.keras"


def test_overrides_change_settings_and_keep_the_rest(saved, cartpole_agent):
    agent = tfrl.load(saved, learning_rate=0.125, gamma=0.5)
    assert (agent.optimizer.learning_rate.numpy(), agent.gamma, agent.env_steps) == (0.125, 0.5, 2048)
    assert_same(agent.get_weights(), cartpole_agent.get_weights())
    with pytest.raises(tfrl.InputError, match="network shapes the saved weights"):
        tfrl.load(saved, network=(8,))
    with pytest.raises(tfrl.InputError, match="Did you mean 'gamma'"):
        tfrl.load(saved, gama=0.5)


def test_the_users_optimizer_and_a_huge_step_count_are_kept(tmp_path):
    agent = small("ppo", Counter())
    agent.compile(keras.optimizers.RMSprop(0.25, rho=0.5))
    agent.set_env_steps(2**40 + 1)
    agent.save(tmp_path / "agent.keras")
    loaded = keras.saving.load_model(tmp_path / "agent.keras")
    assert (type(loaded.optimizer), loaded.optimizer.rho, loaded.env_steps) == (
        keras.optimizers.RMSprop,
        0.5,
        2**40 + 1,
    )


def test_weights_go_into_a_new_agent_and_its_next_action(cartpole_agent, tmp_path):
    observations = np.random.default_rng(0).normal(size=(64, 4))
    agent = small("ppo", "CartPole-v1", seed=5)
    assert (agent.predict(observations) != cartpole_agent.predict(observations)).any()
    cartpole_agent.save_weights(tmp_path / "agent.weights.h5")
    agent.load_weights(tmp_path / "agent.weights.h5")
    assert_same(state_of(agent), state_of(cartpole_agent))
    assert (agent.predict(observations) == cartpole_agent.predict(observations)).all()


def test_loading_weights_keeps_the_learning_rate_that_was_asked_for(saved):
    agent = small("ppo", "CartPole-v1", learning_rate=0.125)
    agent.load_weights(saved)
    assert (agent.optimizer.learning_rate.numpy(), agent.env_steps) == (0.125, 2048)


@pytest.mark.verify
def test_freezing_takes_effect_at_once_and_is_saved(saved):
    agent = tfrl.load(saved)
    agent.fit("CartPole-v1", 256, verbose=0)
    agent.policy.torso.trainable = False
    before = agent.policy.torso.get_weights()
    agent.fit("CartPole-v1", 256, verbose=0)
    assert_same(agent.policy.torso.get_weights(), before)
    agent.compile("sgd")
    agent.save(saved)
    loaded = tfrl.load(saved)
    assert (loaded.policy.torso.trainable, loaded.critic.torso.trainable) == (False, True)
    assert_same(state_of(loaded), state_of(agent))


def test_weights_that_do_not_fit_leave_the_agent_as_it_was(saved):
    agent = small("ppo", "CartPole-v1", value_network=(5,))
    agent.save_weights(saved.with_name("own.weights.h5"))
    before = state_of(agent)
    with pytest.raises(tfrl.InputError, match="other spaces or networks"):
        agent.load_weights(saved)
    assert_same(state_of(agent), before)
    assert agent.env_steps == 0


def test_a_failed_save_leaves_the_older_file(saved, cartpole_agent, monkeypatch):
    def full_disk(self, store):
        raise OSError("No space left on device")

    before = saved.read_bytes()
    monkeypatch.setattr(keras.layers.Dense, "save_own_variables", full_disk)
    with pytest.raises(OSError, match="No space"):
        cartpole_agent.save(saved)
    assert saved.read_bytes() == before
    assert list(saved.parent.iterdir()) == [saved]


def test_missing_truncated_and_foreign_files(saved, cartpole_agent):
    with pytest.raises(FileNotFoundError, match="does not exist"):
        tfrl.load(saved.with_name("other.keras"))
    saved.write_bytes(saved.read_bytes()[:5000])
    with pytest.raises(tfrl.InputError, match="truncated"):
        tfrl.load(saved)
    keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)]).save(saved)
    with pytest.raises(tfrl.InputError, match="holds a Sequential, not a tfrl agent"):
        tfrl.load(saved)

    weights = saved.with_name("agent.weights.h5")
    cartpole_agent.save_weights(weights)
    weights.write_bytes(weights.read_bytes()[:5000])
    with pytest.raises(tfrl.InputError, match="is damaged"):
        small("ppo", "CartPole-v1").load_weights(weights)


def test_a_newer_format_asks_for_an_upgrade(saved):
    with zipfile.ZipFile(saved) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    config = json.loads(members["config.json"])
    config["config"]["format_version"] = 99
    with zipfile.ZipFile(saved, "w") as archive:
        for name, content in (members | {"config.json": json.dumps(config)}).items():
            archive.writestr(name, content)
    with pytest.raises(tfrl.InputError, match=r"^The saved agent has format version 99.*Upgrade tfrl"):
        tfrl.load(saved)
