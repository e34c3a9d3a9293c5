"""A run that is cut short goes on to the same total, with nothing lost and nothing twice."""

import csv
import errno
import json
import signal

import keras
import numpy as np
import pytest

import tfrl
from tests.probes import Counter
from tests.roster import assert_same, small, state_of
from tfrl.callbacks import Backup, backup_folder

SCHEDULE = tfrl.schedules.Linear(1e-2, 1e-3, 1024)


def fit(agent, folder, *callbacks, env=Counter, **options):
    logger = keras.callbacks.CSVLogger(folder / "log.csv", append=options.pop("append", False))
    callbacks = [Backup(folder / "backup", **options), logger, *callbacks]
    return agent.fit(env, 2048, epochs=4, callbacks=callbacks, verbose=0).history


def logged_steps(folder):
    return [float(row["env_steps"]) for row in csv.DictReader((folder / "log.csv").read_text().splitlines())]


def at_step(agent, steps, action, hook="on_train_batch_end"):
    return keras.callbacks.LambdaCallback(**{hook: lambda *_: agent.env_steps == steps and action()})


def crash():
    raise ZeroDivisionError


@pytest.fixture(scope="module")
def pair():
    """Two agents of which the second stands for a new process. They are rewound, so that they compile once."""
    return [small("dqn", Counter(), learning_rate=SCHEDULE, replay_size=700, seed=seed) for seed in (3, None)]


@pytest.fixture
def agents(pair, tmp_path):
    for index, agent in enumerate(pair):
        agent.save_weights(tmp_path / f"{index}.weights.h5")
    yield pair
    for index, agent in enumerate(pair):
        agent.load_weights(tmp_path / f"{index}.weights.h5")
        agent.replay.clear()


def everything(agent):
    replay = agent.replay.to_episodes()
    return [*state_of(agent), agent.env_steps, agent.seed, replay.observations, replay.actions, replay.lengths]


@pytest.mark.backends
@pytest.mark.parametrize(("number", "error"), [(signal.SIGINT, KeyboardInterrupt), (signal.SIGTERM, SystemExit)])
def test_a_signal_saves_first_and_everything_comes_back(agents, tmp_path, number, error):
    first, second = agents
    handler = signal.getsignal(number)
    with pytest.raises(error):
        fit(first, tmp_path, at_step(first, 1280, lambda: signal.raise_signal(number)))
    assert signal.getsignal(number) is handler
    check = keras.callbacks.LambdaCallback(
        on_train_begin=lambda logs: assert_same(everything(second), everything(first))
    )
    history = fit(second, tmp_path, check)
    assert history["env_steps"] == logged_steps(tmp_path) == [512, 1024, 1536, 2048]
    assert second.optimizer.iterations == 512
    assert not (tmp_path / "backup").exists()


@pytest.mark.parametrize("append", [False, True])
def test_a_row_that_was_logged_after_the_last_backup_is_not_repeated(agents, tmp_path, append):
    first, second = agents
    with pytest.raises(ZeroDivisionError):
        fit(first, tmp_path, at_step(first, 1536, crash, "on_epoch_end"), append=append)
    assert logged_steps(tmp_path) == [512, 1024, 1536]
    fit(second, tmp_path, append=append)
    assert logged_steps(tmp_path) == [512, 1024, 1536, 2048]


def test_another_runs_rows_and_a_later_calls_backup_are_left_alone(agents, tmp_path):
    first, second = agents
    first.fit(Counter, 256, verbose=0)
    with pytest.raises(ZeroDivisionError):
        fit(first, tmp_path, at_step(first, 1280, crash, "on_epoch_begin"), append=True)
    log = tmp_path / "log.csv"
    log.write_text(shared := log.read_text() + "0,1\n1,2\n")
    with pytest.raises(tfrl.InputError, match="a later call of fit, which began at step 256"):
        fit(second, tmp_path, append=True)
    fit(first, tmp_path, append=True)
    assert log.read_text().startswith(shared)
    assert first.env_steps == 2304


def test_a_crashing_env_leaves_the_last_backup_and_callbacks_remember_their_best(agents, tmp_path):
    class Fragile(Counter):
        def reward(self):
            return 1 if mended else 1 / (first.env_steps < 1100) * (9 if first.env_steps < 512 else 1)

    def best():
        return keras.callbacks.EarlyStopping("episode_return", mode="max", patience=2, restore_best_weights=True)

    (first, second), mended, kept = agents, False, []
    with pytest.raises(ZeroDivisionError):
        fit(
            first, tmp_path, best(), at_step(first, 512, lambda: kept.extend(first.get_weights())), env=Fragile, every=0
        )
    mended = True
    assert fit(second, tmp_path, keras.callbacks.TerminateOnNaN(), stop := best(), env=Fragile, keep=True)[
        "env_steps"
    ] == [
        512,
        1024,
        1536,
    ]
    assert stop.best == pytest.approx(45)
    assert_same(second.get_weights(), kept)
    assert fit(second, tmp_path, best(), env=Fragile)["env_steps"] == [512, 1024, 1536]  # It stays stopped.


def test_a_full_disk_leaves_the_last_backup(agents, tmp_path, monkeypatch):
    def write_part(path, **arrays):
        path.write_bytes(b"PK")
        raise OSError(errno.ENOSPC, "No space left on device")

    first, second = agents
    files = []

    def fill_disk():
        files.extend(sorted((tmp_path / "backup").iterdir()))
        monkeypatch.setattr(np, "savez", write_part)

    with pytest.raises(OSError, match=r"the one before it is intact.*No space left"):
        fit(first, tmp_path, at_step(first, 1536, fill_disk, "on_epoch_end"))
    monkeypatch.undo()
    assert {*(tmp_path / "backup").glob("*.[hnj]*")} == {path for path in files if path.suffix != ".lock"}
    assert fit(second, tmp_path)["env_steps"] == [512, 1024, 1536, 2048]


def test_each_step_of_the_replay_is_written_once_and_dropped_when_overwritten(agents, tmp_path):
    seen = []

    def note(epoch, logs):
        seen.append(json.loads((tmp_path / "backup" / "backup.json").read_text())["replay"])
        assert {path.name for path in tmp_path.glob("backup/*.npz")} == {name for name, *_ in seen[-1]}

    fit(agents[0], tmp_path, keras.callbacks.LambdaCallback(on_epoch_begin=note))
    spans = [[span for _, *span in entries] for entries in seen]
    assert spans == [[], [[0, 512]], [[0, 512], [512, 1024]], [[512, 1024], [1024, 1536]]]
    assert seen[2][1] == seen[3][0]


def test_what_is_refused(agents, tmp_path):
    first, second = agents
    fit(first, tmp_path, keep=True)
    for other, message in ({"gamma": 0.5}, "gamma is 0.99, not 0.5"), ({"seed": 4}, "seed is 3, not 4"):
        agent = small("dqn", Counter(), **{"learning_rate": SCHEDULE, "replay_size": 700, "seed": 3} | other)
        folder = backup_folder.BackupFolder(tmp_path / "backup", agent)
        with pytest.raises(tfrl.InputError, match=f"another run: its {message}"):
            folder.read()
        folder.close()
    assert logged_steps(tmp_path) == [512, 1024, 1536, 2048]
    next(tmp_path.glob("backup/*.npz")).write_bytes(b"PK")
    with pytest.raises(tfrl.InputError, match="is damaged"):
        fit(second, tmp_path)
    (tmp_path / "backup" / "backup.json").write_text('{"format_version": 99}')
    with pytest.raises(tfrl.InputError, match="Upgrade tfrl"):
        fit(second, tmp_path)
    held = backup_folder.BackupFolder(tmp_path / "backup", first)
    with pytest.raises(tfrl.InputError, match="Another run is using"):
        fit(second, tmp_path)
    held.close()


def test_a_run_that_fails_at_once_gives_its_own_error_and_bars_no_other(agents, tmp_path):
    with pytest.raises(ZeroDivisionError):
        fit(agents[0], tmp_path, at_step(agents[0], 0, crash, "on_epoch_begin"))
    assert not list(tmp_path.glob("backup/*.json"))
