"""Learning on a device. Converting an update takes half a minute, so most of these use the stored trainable files."""

import copy
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import gymnasium as gym
import keras
import numpy as np
import pytest
from gymnasium import spaces

import tfrl
from tests.probes import Sampled
from tests.roster import STORED, assert_same, differ, small, state_of
from tfrl.cli import main
from tfrl.export.learning import update_error
from tfrl.runtime.learning.file import TrainableFile

LEARNERS = Path(__file__).parents[1] / "stored" / "2" / "learners"
ENV = "CartPole-v1"


def values_in(path):
    return TrainableFile(Path(path).read_bytes(), "").values()


def values_of(actor, folder):
    actor.save(folder / "now.tflite")
    return values_in(folder / "now.tflite")


def in_a_file(agent):
    """The stored DQN's file is older than the unit of its rewards, which are not scaled."""
    is_older = getattr(agent, "reward_scale", None) == 1
    variables = [*agent.weights, *agent.optimizer.variables]
    return [np.array(each.numpy()) for each in variables if not (is_older and "reward_unit" in each.path)]


def assert_learns_alike(agent, actor, episodes, folder):
    before, wanted, found = state_of(agent), agent.update(episodes), actor.update(episodes)
    assert differ(before[: len(agent.weights)], state_of(agent)[: len(agent.weights)])
    for ours, theirs in zip(values_of(actor, folder), in_a_file(agent), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=1e-4)
    assert (found["env_steps"], found["loss"]) == (
        wanted["env_steps"],
        pytest.approx(wanted["loss"], rel=1e-3, abs=1e-5),
    )


@pytest.mark.parametrize(("folder", "name"), [("2", "ppo"), ("2", "dqn"), ("2", "bc"), ("3", "ppo"), ("3", "dqn")])
def test_a_stored_file_learns_what_its_agent_does_and_the_agent_takes_that_back(folder, name, tmp_path):
    path = LEARNERS.parents[1] / folder / "learners" / f"{name}.keras"
    agent, actor = tfrl.load(path), tfrl.runtime.load(path.with_suffix(".tflite"))
    assert_learns_alike(agent, actor, path.with_suffix(".npz"), tmp_path)
    (back := tfrl.load(path)).load_weights(tmp_path / "now.tflite")
    assert_same(in_a_file(back), values_in(tmp_path / "now.tflite"))
    copy.copy(actor).revert()
    assert back.env_steps == actor.env_steps == 456
    episodes = tfrl.record(back, ENV, 3, seed=0)
    for each in actor, copy.deepcopy(actor), tfrl.runtime.load(tmp_path / "now.tflite"):
        assert tfrl.verify(each, episodes, min_agreement=1).passed


class Cautious(tfrl.PPO):
    def compute_loss(self, batch):
        loss, logs = super().compute_loss(batch)
        caution = keras.ops.mean(keras.ops.softplus(self.policy.features(batch.observations)[:, ::2]))
        return loss + caution, {**logs, "caution": caution}


def masked():
    class Legal(gym.ObservationWrapper):
        def observation(self, seen):
            return seen | {"action_mask": np.int8([1, *seen["action_mask"][1:]])}

    observations = spaces.Dict(
        joints=spaces.Box(-9, 9, (2,)), mode=spaces.Discrete(3), action_mask=spaces.MultiBinary(3)
    )
    return Legal(Sampled(observations, spaces.Tuple([spaces.Discrete(3, start=1), spaces.Box(0, 5, (2,))])))


def multiple():
    actions = spaces.Dict(
        switches=spaces.MultiBinary(2), gears=spaces.MultiDiscrete([2, 3]), push=spaces.Box(-1, 1, (2,))
    )
    return Sampled(spaces.Tuple([spaces.MultiDiscrete([2, 2]), spaces.Box(-1, 1, (2, 2))]), actions)


SELU = keras.layers.Dense(8, "selu")


def slow(*case):
    return pytest.param(*case, marks=pytest.mark.verify)


@pytest.mark.backends
@pytest.mark.parametrize(
    ("algorithm", "env", "settings"),
    [
        (Cautious, masked, {"activation": "relu", "key_torsos": False}),
        slow("a2c", multiple, {"activation": "elu", "layer_norm": True, "smoothness": 0.1, "sensor_noise": 0.1}),
        slow("ppo", multiple, {"gaussian": tfrl.Gaussian(contextual="diagonal"), "target_kl": 0.01, "network": SELU}),
        slow("bc", masked, {"activation": "leaky_relu"}),
        slow("sac", masked, {"entropy_weight": None, "key_torsos": False}),
        slow("td3", "Pendulum-v1", {}),
        slow("td7", "Pendulum-v1", {"prioritized": False}),
        slow("impala", ENV, {}),
        slow("c51", ENV, {"dueling": True, "v_min": None, "v_max": None}),
        slow("pqn", ENV, {}),
    ],
)
def test_a_new_export_learns_what_its_agent_does(algorithm, env, settings, tmp_path):
    agent = small(algorithm, env, **settings)
    if "rollout_steps" in agent.setting_values.declared:
        agent.change_settings({"rollout_steps": 256})
    before = agent.get_weights()
    actor = tfrl.runtime.load(agent.export(tmp_path / "learner.tflite", trainable=True))
    assert agent.export_report.update_error <= 1e-5
    assert_same(before, state_of(agent)[: len(before)])
    assert_learns_alike(agent, actor, tfrl.record(actor, env, steps=128, seed=0, deterministic=False), tmp_path)


@pytest.mark.verify
def test_a_glitch_moves_the_statistics_of_sac_as_little_as_in_keras(tmp_path):
    """SAC's temperature comes before the normaliser among the file's variables."""
    agent = small("sac", "Pendulum-v1")
    agent.policy.normalizer.set([0, 0, 0], [1, 1, 9], count=1000)
    actor = tfrl.runtime.load(agent.export(tmp_path / "learner.tflite", trainable=True))
    steps = tfrl.record(actor, "Pendulum-v1", steps=128, seed=0, deterministic=False)
    observations = np.array(steps.observations)
    observations[50, 2] = 1e4
    glitch = tfrl.Episodes(observations, steps.actions, steps.rewards, steps.terminations, steps.truncations)
    assert_learns_alike(agent, actor, glitch, tmp_path)
    assert agent.policy.normalizer.variance.numpy()[2] < 20


def test_the_check_refuses_a_file_that_learns_something_else():
    model = (LEARNERS / "bc.tflite").read_bytes()
    assert update_error(tfrl.load(LEARNERS / "bc.keras").learning(), model) < 1e-5
    with pytest.raises(tfrl.ExportError, match="weights differ from the agent's"):
        update_error(tfrl.load(LEARNERS / "bc.keras", max_grad_norm=1e-3).learning(), model)


@pytest.mark.parametrize("name", ["ppo", "dqn"])
def test_fit_learns_and_revert_goes_back_also_after_a_save(name, tmp_path):
    actor = tfrl.runtime.load(path := LEARNERS / f"{name}.tflite")
    shipped = tfrl.evaluate(actor, ENV, 10, seed=0, deterministic=False)["episode_returns"]
    history = actor.fit(ENV, 8192, verbose=False)
    assert (len(history["loss"]), history["env_steps"][-1]) == (10, 256 + 8192)
    assert max(history["episode_return"]) > 1.5 * np.mean(shipped)
    assert differ(values_of(actor, tmp_path), values_in(path))
    later = tfrl.runtime.load(tmp_path / "now.tflite")
    assert later.env_steps == actor.env_steps
    later.revert()
    assert tfrl.evaluate(later, ENV, 10, seed=0, deterministic=False)["episode_returns"] == shipped
    later.save(tmp_path / "back.tflite")
    assert (tmp_path / "back.tflite").read_bytes() == path.read_bytes()


def test_more_steps_than_a_rollout_are_all_learned_from(tmp_path):
    actor = tfrl.runtime.load(LEARNERS / "ppo.tflite")
    assert actor.update(tfrl.record(actor, ENV, steps=600, seed=0, deterministic=False))["env_steps"] == 256 + 600
    actor.save(tmp_path / "now.tflite")
    (agent := tfrl.load(LEARNERS / "ppo.keras")).load_weights(tmp_path / "now.tflite")
    assert agent.policy.normalizer.count.numpy() == 256 + 600


@pytest.mark.parametrize("name", ["ppo", "dqn"])
def test_an_update_that_is_not_finite_is_discarded(name, tmp_path):
    """The file's optimizer is made to overflow, as a diverging run's does."""
    file = TrainableFile((LEARNERS / f"{name}.tflite").read_bytes(), "")
    state = file.state
    (path := tmp_path / "huge.tflite").write_bytes(file.holding(state._replace(floats=state.floats * np.float32(1e25))))
    actor = tfrl.runtime.load(path)
    own = tfrl.Episodes.load(LEARNERS / f"{name}.npz")
    own.actions = actor.act_batch(own.observations, deterministic=False)[0]
    with pytest.warns(UserWarning) as caught:
        logs = actor.update(own)
    assert any("not finite, and was discarded" in str(each.message) for each in caught)
    assert logs == {"env_steps": 456, "discarded_updates": 1}
    assert_same(values_of(actor, tmp_path), values_in(path))
    assert_same(actor._model.read()[:1], [TrainableFile(path.read_bytes(), "").state.floats])
    actor.revert()
    assert np.isfinite(actor.update(LEARNERS / f"{name}.npz")["loss"])


_WITHOUT = """
import sys
sys.modules.update(dict.fromkeys(["tensorflow", "keras", "jax", "gymnasium", "psutil", "pandas", "scipy"]))
import tfrl
"""


@pytest.mark.parametrize("name", ["ppo", "dqn", "bc"])
def test_an_update_needs_only_numpy_and_litert(name):
    path = LEARNERS / name
    program = f"print(tfrl.runtime.load('{path}.tflite').update('{path}.npz')['env_steps'])"
    assert subprocess.check_output([sys.executable, "-c", _WITHOUT + program], text=True) == "456\n"


@pytest.mark.verify
def test_twenty_kills_during_save_lose_nothing(tmp_path):
    """The child saves two states in turn without a pause, and goes on from whichever the last one left."""
    (path := tmp_path / "learner.tflite").write_bytes((LEARNERS / "bc.tflite").read_bytes())
    actors = [tfrl.runtime.load(path) for _ in range(2)]
    actors[1].update(LEARNERS / "bc.npz")
    actors[1].save(tmp_path / "learned.tflite")
    sources = [str(LEARNERS / "bc.tflite"), str(tmp_path / "learned.tflite")]
    program = f"actors = list(map(tfrl.runtime.load, {sources}))\nprint(flush=True)\n"
    program += f"while True: [each.save('{path}') for each in actors]"
    found = set()
    for delay in np.random.default_rng(0).uniform(0.02, 0.2, 20):
        with subprocess.Popen([sys.executable, "-c", _WITHOUT + program], stdout=subprocess.PIPE) as child:
            child.stdout.readline()
            time.sleep(delay)
            child.send_signal(signal.SIGKILL)
        assert child.returncode == -signal.SIGKILL
        found.add(path.read_bytes())
    assert found == {Path(each).read_bytes() for each in sources}
    tfrl.runtime.load(path).save(path)
    assert {each.name for each in tmp_path.iterdir()} == {"learner.tflite", "learned.tflite"}


def test_save_reaches_the_disk_before_it_takes_the_name(tmp_path, monkeypatch):
    events, path = [], tmp_path / "learner.tflite"
    monkeypatch.setattr(os, "fsync", lambda file: events.append((os.fstat(file).st_ino, path.exists())))
    tfrl.runtime.load(LEARNERS / "bc.tflite").save(path)
    assert events == [(path.stat().st_ino, False), (tmp_path.stat().st_ino, True)]


@pytest.mark.parametrize(
    ("algorithm", "settings", "options", "cause"),
    [
        ("ppo", {"memory": keras.layers.GRUCell(2)}, {}, "cannot learn with memory"),
        ("ppo", {"desired_kl": 0.01}, {}, "cannot learn with desired_kl"),
        ("dqn", {"prioritized": True}, {}, "cannot learn with prioritized"),
        ("gail", {}, {}, "GAIL has a reward model"),
        ("iql", {}, {}, "IQL cannot learn on a device"),
        ("ppo", {"learning_rate": 0}, {}, "learning rate is 0"),
        ("ppo", {}, {"quantize": "float16"}, "trainable is for a .tflite file in float32"),
        ("ppo", {}, {"portable": True}, "trainable is for a .tflite file in float32"),
    ],
)
def test_what_a_device_cannot_learn_is_refused_by_name(algorithm, settings, options, cause, tmp_path):
    with pytest.raises(tfrl.InputError, match=cause):
        small(algorithm, ENV, **settings).export(tmp_path / "learner.tflite", trainable=True, **options)
    assert not any(tmp_path.iterdir())


@pytest.mark.verify
def test_a_convolution_is_refused_with_its_op(tmp_path):
    agent = small(
        "bc", Sampled(spaces.Box(0, 255, (8, 8), "uint8"), spaces.Discrete(2)), network=keras.layers.Conv2D(2, 3)
    )
    with pytest.raises(tfrl.ExportError, match=r"no builtin op for Conv2DBackpropFilter.*dense layers"):
        agent.export(tmp_path / "learner.tflite", trainable=True)


def test_wrong_calls_name_the_way_out(tmp_path):
    plain = STORED / "cartpole" / "policy.tflite"
    with pytest.raises(AttributeError, match="trainable=True"):
        tfrl.runtime.load(plain).fit(ENV, 100)
    agent, actor = tfrl.load(LEARNERS / "ppo.keras"), tfrl.runtime.load(LEARNERS / "ppo.tflite")
    calls = {
        "has no update": lambda: agent.load_weights(plain),
        "from a DQN with other weights": lambda: agent.load_weights(LEARNERS / "dqn.tflite"),
        "ends in .tflite": lambda: actor.save(tmp_path / "agent.keras"),
        "one env": lambda: actor.fit(gym.make_vec(ENV, 2), 100),
        "observation_space is": lambda: actor.fit("Acrobot-v1", 100),
        "Call update": lambda: tfrl.runtime.load(LEARNERS / "bc.tflite").fit(ENV, 100),
    }
    for cause, call in calls.items():
        with pytest.raises(tfrl.InputError, match=cause):
            call()
    actor.fit(ENV, 8192, verbose=False)
    seen = np.random.default_rng(0).normal(0, [1, 1, 0.1, 1], (256, 4))
    with pytest.raises(tfrl.InputError, match="differ too much from the agent's own draws"):
        actor.update(tfrl.Episodes(seen, 1 - actor.act_batch(seen)[0], np.ones(256)))


@pytest.mark.verify
def test_the_command_line(tmp_path, capsys):
    assert main(["export", str(LEARNERS / "bc.keras"), str(path := tmp_path / "learner.tflite"), "--trainable"]) == 0
    assert main(["inspect", str(path)]) == 0
    printed = capsys.readouterr().out
    assert "After one update in both" in printed and "a trainable TFLite model" in printed
