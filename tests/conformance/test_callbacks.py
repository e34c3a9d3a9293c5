"""Keras's own callbacks work, unchanged, with every agent."""

import csv

import keras
import numpy as np
import pytest
from tensorboard.backend.event_processing.event_file_loader import EventFileLoader
from tensorboard.util.tensor_util import make_ndarray

import tfrl
from tests.probes import Counter
from tests.roster import assert_same, differ, forget_replay, small, state_of


@pytest.fixture(scope="module")
def shared(algorithm, tmp_path_factory):
    agent, path = small(algorithm, Counter()), tmp_path_factory.mktemp("callbacks") / "first.weights.h5"
    agent.save_weights(path)
    return agent, path


@pytest.fixture
def agent(shared):
    agent, path = shared
    agent.load_weights(path)
    forget_replay(agent)
    agent.optimizer.learning_rate = agent.learning_rate
    return agent


class Peaks(Counter):
    """As a validation env with one episode an epoch, it returns 1, 3, 2, 2, ..."""

    def __init__(self):
        super().__init__(length=1)

    def reward(self):
        return {0: 1.0, 1: 3.0}.get(self.episode, 2.0)


def fit(agent, *callbacks, epochs=5, **options):
    """Returns the history, and the weights after each epoch."""
    weights = []
    watch = keras.callbacks.LambdaCallback(on_epoch_end=lambda epoch, logs: weights.append(agent.get_weights()))
    options = {"validation_env": Peaks(), "validation_episodes": 1, "verbose": 0, **options}
    history = agent.fit(Counter, steps_per_epoch=256, epochs=epochs, callbacks=[*callbacks, watch], **options)
    return history.history, weights


def test_model_checkpoint_keeps_the_best_agent(agent, tmp_path):
    best = {"monitor": "val_episode_return", "mode": "max", "save_best_only": True}
    whole = keras.callbacks.ModelCheckpoint(tmp_path / "best.keras", **best)
    alone = keras.callbacks.ModelCheckpoint(tmp_path / "best.weights.h5", save_weights_only=True, **best)
    _, weights = fit(agent, whole, alone)
    agent.load_weights(tmp_path / "best.weights.h5")
    for restored in agent, tfrl.load(tmp_path / "best.keras"):
        assert_same(restored.get_weights(), weights[1])
        assert restored.env_steps == 512


@pytest.mark.backends
def test_early_stopping_restores_the_best_weights(agent):
    stop = keras.callbacks.EarlyStopping("val_episode_return", mode="max", patience=2, restore_best_weights=True)
    history, weights = fit(agent, stop, epochs=9)
    assert history["val_episode_return"] == [1, 3, 2, 2]
    assert_same(agent.get_weights(), weights[1])
    assert differ(weights[1], weights[3])
    assert agent.env_steps == 1024


def test_csv_logger(agent, tmp_path):
    history, _ = fit(agent, keras.callbacks.CSVLogger(tmp_path / "log.csv"), info_keys=["is_success"])
    rows = list(csv.DictReader((tmp_path / "log.csv").read_text().splitlines()))
    assert {"loss", "episode_length", "steps_per_second", "is_success", "val_is_success"} <= history.keys()
    assert {key: [float(row[key]) for row in rows] for key in history} == history


def test_tensorboard(agent, tmp_path):
    history, _ = fit(agent, keras.callbacks.TensorBoard(tmp_path, histogram_freq=2))

    def logged(folder, tag):
        events = [event for file in (tmp_path / folder).iterdir() for event in EventFileLoader(str(file)).Load()]
        return [make_ndarray(value.tensor) for event in events for value in event.summary.value if value.tag == tag]

    assert logged("train", "epoch_loss") == pytest.approx(history["loss"])
    assert logged("validation", "epoch_episode_return") == [1, 3, 2, 2, 2]


@pytest.mark.backends
def test_learning_rate_scheduler(agent):
    trained = []
    watch = keras.callbacks.LambdaCallback(
        on_epoch_end=lambda epoch, logs: trained.append([np.array(each.numpy()) for each in agent.trainable_weights])
    )
    history, _ = fit(
        agent, keras.callbacks.LearningRateScheduler(lambda epoch: [0.5, 0.0, 0.25][epoch]), watch, epochs=3
    )
    assert history["learning_rate"] == [0.5, 0.0, 0.25]
    assert_same(trained[0], trained[1])
    assert differ(trained[1], trained[2])


def test_terminate_on_nan(agent):
    def poison(epoch, logs):
        if epoch == 1:
            agent.trainable_weights[-1].assign(agent.trainable_weights[-1] * np.nan)

    history, _ = fit(agent, keras.callbacks.LambdaCallback(on_epoch_begin=poison), keras.callbacks.TerminateOnNaN())
    assert np.isnan(history["loss"]).tolist() == [False, True]


@pytest.mark.backends
def test_backup_and_restore(agent, shared, tmp_path):
    def crash(epoch, logs):
        if epoch == 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fit(
            agent, keras.callbacks.BackupAndRestore(str(tmp_path)), keras.callbacks.LambdaCallback(on_epoch_begin=crash)
        )
    before = state_of(agent)
    agent.load_weights(shared[1])
    check = keras.callbacks.LambdaCallback(on_train_begin=lambda logs: assert_same(state_of(agent), before))
    history, _ = fit(agent, keras.callbacks.BackupAndRestore(str(tmp_path)), check)
    assert history["env_steps"] == [768, 1024, 1280]


def test_stop_at_return_prefers_validation(agent):
    stop = tfrl.callbacks.StopAtReturn(3)
    history, _ = fit(agent, stop)
    assert (history["val_episode_return"], stop.stopped_epoch) == ([1, 3], 1)


def test_stop_at_return_waits_for_the_next_validation(agent):
    history, _ = fit(agent, tfrl.callbacks.StopAtReturn(3), validation_freq=2)
    assert len(history["loss"]) == 4


def test_stop_at_return_does_not_trust_unfinished_episodes(agent):
    history = agent.fit(lambda: Counter(70), 2560, callbacks=[tfrl.callbacks.StopAtReturn(3)], verbose=0).history
    assert history["episodes"] == [0, 0, 8]


def test_stop_at_return_names_a_misspelt_monitor(agent):
    with pytest.raises(tfrl.InputError, match="Did you mean 'episode_return'"):
        fit(agent, tfrl.callbacks.StopAtReturn(3, monitor="episode_retrun"))


def test_export_best_writes_a_version_for_each_improvement(agent, tmp_path):
    follow = tfrl.callbacks.ExportBest(tmp_path)
    with pytest.raises(tfrl.InputError, match="Give fit a validation_env"):
        fit(agent, follow, validation_env=None)
    fit(agent, follow, epochs=3)
    assert (follow.paths, follow.best) == ([tmp_path / "1", tmp_path / "2"], 3)


def test_backup_brings_back_what_was_learned_and_ends_at_the_same_total(agent, shared, tmp_path):
    def crash(epoch, logs):
        if epoch == 2:
            raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        fit(agent, tfrl.callbacks.Backup(tmp_path), keras.callbacks.LambdaCallback(on_epoch_begin=crash))
    before = state_of(agent)
    agent.load_weights(shared[1])
    check = keras.callbacks.LambdaCallback(on_train_begin=lambda logs: assert_same(state_of(agent), before))
    assert fit(agent, tfrl.callbacks.Backup(tmp_path), check)[0]["env_steps"] == [256, 512, 768, 1024, 1280]
