import csv
import gc
import re
import weakref

import gymnasium as gym
import keras
import numpy as np
import pytest

import tfrl
from tests.probes import Aim, Counter
from tests.roster import small
from tfrl.learners.loop import RunLength


@pytest.fixture(scope="module")
def agent():
    return small("ppo", Counter())


@pytest.mark.parametrize(
    ("steps", "epochs", "steps_per_epoch", "updates"),
    [
        (100_000, None, None, [5] * 9 + [4]),
        (1e4, 2, None, [3, 2]),
        (5000, None, None, [1, 1, 1]),
        (1, 7, None, [1]),
        (2_000_000, None, None, [47] * 11 + [46] * 10),
        (None, 3, 2049, [2, 2, 2]),
        (None, None, 10, [1]),
    ],
)
def test_steps_become_epochs_of_whole_updates(steps, epochs, steps_per_epoch, updates):
    assert RunLength(steps, epochs, steps_per_epoch, 0).updates_by_epoch(2048) == updates


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"steps": None}, "needs either steps"),
        ({"steps_per_epoch": 5}, "needs either steps"),
        ({"steps": 0}, "steps is 0"),
        ({"validation_data": 1}, "Use validation_env"),
        ({"batch_size": 8}, "give batch_size to the agent's constructor"),
        ({"num_env": 2}, "Did you mean 'num_envs'"),
        ({"epochs": 10, "initial_epoch": 5}, "there are only 1 epochs"),
        ({"verbose": 3}, "verbose is 3"),
        ({"env": "CartPole-v1"}, r"observation_space is Box\(.*\(4,\), float32\), but the policy was made for Box"),
        ({"validation_env": Aim}, "but the policy was made for"),
        ({"env": Counter(), "num_envs": 4}, "never copied"),
        ({"render": True}, 'render_mode="human"'),
    ],
)
def test_a_bad_argument_is_named_before_any_step(agent, options, message):
    before = agent.env_steps
    with pytest.raises(tfrl.InputError, match=message):
        agent.fit(**{"env": Counter, "steps": 256, **options})
    assert agent.env_steps == before


def test_an_epoch_without_an_ending_reports_the_running_episodes_and_later_the_last_ones(agent):
    history = agent.fit(lambda: Counter(70), 1024, info_keys="is_success", verbose=0).history
    assert history["episode_length"] == [32, 64, 70, 70]
    assert history["episode_return"] == [528, 2080, 2485, 2485]
    assert history["is_success"] == [0, 0, 1, 1]


def test_an_epochs_means_weigh_every_episode_alike(agent):
    lengths = iter([3, 40] * 4)
    history = agent.fit(lambda: Counter(next(lengths)), 512, epochs=1, verbose=0).history
    assert history["episodes"] == [4 * 22]
    assert history["episode_length"] == pytest.approx([(21 * 3 + 40) / 22])


@pytest.mark.parametrize("key", ["loss", "dead_units", "gradient_steps", "learning_rate"])
def test_an_info_key_cannot_hide_a_figure_of_the_agent(agent, key):
    with pytest.raises(tfrl.InputError, match=f"'{key}', which the agent logs itself"):
        agent.fit(lambda: Counter(70), 256, info_keys=[key], verbose=0)


def test_initial_epoch_and_an_episode_cap(agent):
    history = agent.fit(
        Counter, steps_per_epoch=256, epochs=4, initial_epoch=2, max_episode_steps=2, validation_env=Counter, verbose=0
    )
    assert history.epoch == [2, 3]
    assert history.history["episode_length"] == history.history["val_episode_length"] == [2, 2]


def test_one_env_can_train_and_validate_and_is_left_open(agent):
    robot = Counter(5)
    history = agent.fit(robot, 96, validation_env=robot, validation_episodes=2, verbose=0).history
    assert history["episode_return"] == history["val_episode_return"] == [15] * 3
    assert (robot.steps, robot.closed) == (96 + 3 * 2 * 5, False)


def test_a_native_vector_env_trains():
    envs = gym.make_vec("CartPole-v1", 4, "vector_entry_point")
    history = small("ppo", envs).fit(envs, 5000, verbose=0).history
    assert history["episode_return"] == history["episode_length"]
    assert history["episode_return"][-1] > 2 * history["episode_return"][0]


def test_progress(agent, capfd):
    agent.fit(Counter, 512, verbose=0)
    assert capfd.readouterr() == ("", "")
    agent.fit(Counter, 512, validation_env=Counter, verbose=1)
    assert "| 512/512 steps, return 15.0, length 5, validation return 15.0, 00:00 left" in capfd.readouterr().out
    agent.fit(Counter, 768, validation_env=Counter, validation_episodes=1, validation_freq=2, info_keys=["is_success"])
    _, second, third = capfd.readouterr().out.splitlines()
    assert ", validation return 15.0, is_success 1.00, " in second
    assert re.fullmatch(r"Epoch 3/3: 768/768 steps, return 15.0, length 5, is_success 0\.\d\d, 00:00 left", third)


def test_a_run_that_goes_on_for_more_steps_counts_its_further_epochs(capfd, tmp_path):
    for steps in 512, 1024:
        small("ppo", Counter()).fit(Counter, steps, epochs=2, callbacks=[tfrl.callbacks.Backup(tmp_path, keep=True)])
    assert re.findall(r"Epoch (\S+):", capfd.readouterr().out) == ["1/2", "2/2", "3/3"]


def test_tensorflow_logs_nothing(caplog, tmp_path):
    caplog.set_level("INFO", "tensorflow")
    agent = small("ppo", Counter())
    agent.fit(Counter, 256, verbose=0)
    agent.export(tmp_path / "served")
    assert caplog.messages == []


def test_a_diverged_policy_sends_no_action():
    agent = small("ppo", Aim())
    agent.policy.set_weights([weight * np.nan for weight in agent.policy.get_weights()])
    with pytest.raises(FloatingPointError, match="diverged"):
        agent.fit(Aim, 256, verbose=0)


def test_summary(agent):
    lines = []
    agent.summary(print_fn=lambda text, **_: lines.append(text))
    assert f"Trainable params: {2 * 48 + 34 + 17}" in "\n".join(lines)


class Informative(Counter):
    def step(self, action):
        return *super().step(action)[:4], {"=1+1": 1, "epoch": 7, "episode_return": 0, "episodes": 0}


@pytest.mark.parametrize("key", ["episode_return", "episode_length", "val_episode_return"])
def test_an_info_never_takes_the_place_of_a_score(key):
    agent = small("ppo", Counter())
    with pytest.raises(tfrl.InputError, match=f"info_keys has '{key}'"):
        agent.evaluate(Informative, info_keys=[key])
    with pytest.raises(tfrl.InputError, match=f"info_keys has '{key}'"):
        agent.fit(Informative, 256, info_keys=[key])


def test_an_infos_name_is_neither_a_formula_nor_a_second_column_in_a_csv_file(tmp_path):
    for _ in range(2):  # The second time, the backup writes the rows.
        callbacks = [keras.callbacks.CSVLogger(tmp_path / "log.csv"), tfrl.callbacks.Backup(tmp_path / "b", keep=True)]
        agent = small("ppo", Counter())
        history = agent.fit(Informative, 256, info_keys=["=1+1", "epoch"], callbacks=callbacks, verbose=0).history
        (row,) = csv.DictReader((tmp_path / "log.csv").read_text().splitlines())
        assert (row["epoch"], row["info_epoch"], row["'=1+1"], history["=1+1"]) == ("0", "7.0", "1.0", [1])


def test_an_agent_that_is_dropped_is_freed():
    agent = small("ppo", "CartPole-v1")
    agent.fit("CartPole-v1", 1, verbose=0)
    reference = weakref.ref(agent)
    del agent
    gc.collect()
    assert reference() is None
