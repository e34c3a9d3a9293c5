import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from gymnasium import spaces

import tfrl
from tests.roster import assert_same, small, state_of
from tests.shop import AtRandom, Shop, requests, share_of_best, worth
from tfrl.episodes import streams


@pytest.fixture(scope="module")
def log():
    return tfrl.record(AtRandom(), Shop, 1500, seed=0)


@pytest.fixture(scope="module")
def bandit(log):
    agent = tfrl.Bandit(log, candidates="items", seed=0, network=(32, 32))
    agent.fit(log, epochs=25, verbose=0)
    return agent


@pytest.mark.backends
def test_its_scores_are_the_rewards_of_any_number_of_candidates(bandit):
    seen = requests(50, 7)
    assert abs(bandit.scores(seen) - list(map(worth, seen))).mean() < 0.1
    np.testing.assert_allclose(bandit.value(seen[:0] + requests(5)), bandit.scores(requests(5)).max(axis=1), rtol=1e-5)
    assert share_of_best(bandit, 30) > 0.97


def test_its_probabilities_are_those_of_its_samples_in_the_agent_and_its_file(bandit, tmp_path):
    bandit.save(tmp_path / "bandit.keras")
    agent, seen = tfrl.load(tmp_path / "bandit.keras", exploration=1000), requests(1, 6)
    for actor in agent, tfrl.runtime.load(agent.export(tmp_path / "bandit.tflite", verbose=False)):
        actions, _, log_probs = actor.sample_batch(seen * 4000, seed=0)
        stated = [np.exp(log_probs[actions == each]).mean() for each in range(6)]
        assert sum(stated) == pytest.approx(1, abs=1e-5)
        assert max(stated) > 2 * min(stated)
        np.testing.assert_allclose(np.bincount(actions) / 4000, stated, atol=0.025)
        np.testing.assert_allclose(actor.scores(seen), bandit.scores(seen), atol=1e-5)


def test_it_stops_before_it_learns_noise_and_keeps_its_best_weights():
    random = np.random.default_rng(0)
    noise, other = (
        tfrl.Episodes(random.normal(size=(900, 8)), np.arange(900) % 2, random.normal(size=900)) for _ in "ab"
    )
    agent = tfrl.Bandit(noise, seed=0, regularization=0, batch_size=16)
    history = agent.fit(noise, validation_data=other, verbose=0).history
    assert len(history["loss"]) < 30
    assert history["val_loss"][-1] > min(history["val_loss"])
    errors = agent.scores(other.observations)[np.arange(900), other.actions] - other.rewards
    assert np.mean(errors**2) / noise.rewards.var() == pytest.approx(min(history["val_loss"]), rel=1e-3)


@pytest.mark.backends
def test_it_learns_online_within_a_mask_and_goes_on_from_its_own_decisions():
    env = Shop(masked=True)
    agent = tfrl.Bandit(env, candidates="items", seed=0, max_ids=10)
    agent.fit(env, 150, verbose=0)
    assert 150 == agent.env_steps == len(agent.replay)
    logs = agent.update(tfrl.record(agent, env, 200, seed=1, deterministic=False))
    assert (logs["env_steps"], len(agent.replay)) == (350, 350)
    assert share_of_best(agent, masked=True) > 0.93


@pytest.mark.backends
def test_its_choices_need_not_start_at_0():
    seen, actions = np.arange(200)[:, None] // 2 % 2, 5 + np.arange(200) % 2
    log = tfrl.Episodes(seen, actions, actions == 5 + seen[:, 0])
    agent = small("bandit", tfrl.Spaces(spaces.Box(0, 1, (1,)), spaces.Discrete(2, start=5)))
    agent.fit(log, 10, validation_split=0, verbose=0)
    agent.update(log)
    np.testing.assert_allclose(agent.scores([[0], [1]]), np.eye(2), atol=0.15)


def test_a_few_decisions_online_do_not_fix_the_units_of_a_log():
    seen = np.arange(200.0)[:, None]
    log = tfrl.Episodes(seen, np.arange(200) % 2, seen[:, 0])
    agent = small("bandit", log)
    agent.update(log.part(0, 2))
    agent.fit(log, 1, validation_split=0, verbose=0)
    variances = agent.policy.normalizer.variance.numpy()[0], agent.policy.scorer.rewards.variance.numpy()
    assert variances == pytest.approx([seen.var()] * 2, rel=0.05)


def test_a_run_that_is_cut_short_ends_with_the_weights_of_a_whole_one(log, tmp_path):
    def train(*callbacks):
        agent = tfrl.Bandit(log, candidates="items", seed=0, network=8)
        agent.fit(log, epochs=4, callbacks=list(callbacks), verbose=0)
        return agent

    def crash(epoch, logs):
        assert epoch < 2

    with pytest.raises(AssertionError):
        train(keras.callbacks.LambdaCallback(on_epoch_begin=crash), tfrl.callbacks.Backup(tmp_path))
    assert_same(state_of(train(tfrl.callbacks.Backup(tmp_path))), state_of(train()))


def table(rows=600):
    random = np.random.default_rng(0)
    users, actions = np.sort(random.integers(6, size=rows)), random.integers(2, size=rows)
    names = [f"user {each}" for each in users]
    return pd.DataFrame({"obs_user": names, "obs_hour": 1.5, "action": actions, "reward": 1 * (actions == users % 2)})


class Frames(keras.utils.PyDataset):
    def __len__(self):
        return 6

    def __getitem__(self, index):
        return table()[100 * index :][:100]


def as_tuples():
    rows = table()
    return tf.data.Dataset.from_tensor_slices((dict(rows[["obs_user", "obs_hour"]]), rows.action, rows.reward)).batch(
        50
    )


@pytest.mark.parametrize(
    "make", [Frames, as_tuples, lambda: tf.data.Dataset.from_tensor_slices(dict(table())).batch(64)]
)
def test_a_stream_gives_all_its_steps_and_strings(make, monkeypatch):
    """The log is sorted by user, so its first part has only some of them."""
    monkeypatch.setattr(streams, "PART_STEPS", 200)
    agent = tfrl.Bandit(make(), seed=0, learning_rate=1e-2, network=8)
    history = agent.fit(make(), epochs=15, validation_split=0, verbose=0).history
    assert history["env_steps"] == list(range(600, 9001, 600))
    assert agent.spaces.observation.entries["obs_user"].distinct == 6
    assert agent.predict([{"obs_user": f"user {each}", "obs_hour": 1.5} for each in range(6)]).tolist() == [0, 1] * 3


@pytest.mark.parametrize("name", ["bc", "iql"])
@pytest.mark.filterwarnings("ignore:Each episode")
def test_the_other_offline_agents_take_a_stream_and_validation_data(name, monkeypatch):
    monkeypatch.setattr(streams, "PART_STEPS", 200)
    rows = table() if name == "iql" else table().query("reward == 1").sample(600, replace=True, random_state=0)
    stream = tf.data.Dataset.from_tensor_slices(dict(rows.assign(terminated=True))).batch(50)
    agent = small(name, stream)
    history = agent.fit(stream, epochs=6, validation_data=stream, validation_freq=6, verbose=0).history
    assert history["val_accuracy" if name == "bc" else "val_estimated_return"] == [pytest.approx(1, abs=0.02)]


def test_iql_points_to_the_bandit():
    with pytest.warns(UserWarning, match="one decision. tfrl.Bandit"):
        small("iql", table()).read_episodes(tfrl.Episodes.load(table(), one_step=True))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda agent: agent.fit(as_tuples().repeat()), "never ends"),
        (lambda agent: agent.fit(as_tuples().unbatch()), "single steps"),
        (lambda agent: agent.fit(as_tuples().take(0)), "is empty"),
        (lambda agent: agent.fit(table(), validation_split=0.5, validation_data=table()), "Give one"),
        (lambda agent: agent.fit(table().drop(columns="reward")), "no rewards"),
        (lambda agent: agent.update(as_tuples()), "Only the fit"),
        (lambda agent: agent.export("bandit.tflite", trainable=True), "cannot train a Bandit"),
        (lambda _: tfrl.Bandit(tfrl.Spaces(spaces.Text(2), spaces.Box(0, 1))), "Bandit needs Discrete"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(tfrl.InputError, match=message):
        call(tfrl.Bandit(table(), seed=0))


def test_an_estimate_takes_each_row_of_a_table_without_ends_as_a_decision():
    random = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"obs": random.normal(size=400), "action": np.arange(400) % 2, "probability": 0.5, "reward": 1.0}
    )
    found = tfrl.estimate(small("bandit", frame), frame)
    assert (found["episodes"], found["max_episode_steps"], found["episode_return"]) == (400, 1, pytest.approx(1))
