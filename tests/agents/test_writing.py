"""A full disk, a kill, a second writer and an odd path lose nothing."""

import contextlib
import errno
import re
import resource
import shutil
import subprocess
import sys

import pytest

import tfrl
from tests.roster import assert_same, small, state_of
from tfrl.core.files import staged
from tfrl.export import check


@contextlib.contextmanager
def room_for(size):
    """No file can grow beyond this size, as under `ulimit -f`."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


WRITERS = {
    "a.keras": lambda agent, path: agent.save(path),
    "unzipped": lambda agent, path: agent.save(path, zipped=False),
    "a.weights.h5": lambda agent, path: agent.save_weights(path),
    "new.weights.h5": lambda agent, path: agent.save_weights(path, overwrite=False),
    "a.weights.json": lambda agent, path: agent.save_weights(path, max_shard_size=1),
    "a.tflite": lambda agent, path: agent.export(path),
    "a.h": lambda agent, path: agent.export(path),
    "served": lambda agent, path: agent.export(path),
    "a.npz": lambda agent, path: tfrl.record(agent, "CartPole-v1", steps=500, seed=0).save(path),
    "backup": lambda agent, path: agent.fit("CartPole-v1", 256, callbacks=[tfrl.callbacks.Backup(path)], verbose=0),
}


@pytest.mark.backends
@pytest.mark.parametrize("name", WRITERS)
def test_a_full_disk_is_an_os_error_that_names_the_file(name, tmp_path, capfd):
    agent = small("ppo", "CartPole-v1")
    with pytest.raises(OSError, match=f"File too large.*{re.escape(str(tmp_path / name))}"), room_for(4000):
        WRITERS[name](agent, tmp_path / name)
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == []


def test_the_error_keeps_the_systems_number_and_the_older_file(cartpole_agent, tmp_path):
    (path := tmp_path / "a.weights.h5").write_text("older")
    with pytest.raises(OSError) as caught, room_for(4000):
        cartpole_agent.save_weights(path)
    assert (caught.value.errno, caught.value.filename, path.read_text()) == (errno.EFBIG, str(path), "older")


@pytest.mark.parametrize("kept", [0.2, 0.5, 0.8, 0.95])
def test_weights_whose_tail_is_zeros_change_nothing(kept, cartpole_agent, tmp_path):
    cartpole_agent.save_weights(path := tmp_path / "a.weights.h5")
    whole = path.read_bytes()
    path.write_bytes(whole[: int(kept * len(whole))].ljust(len(whole), b"\0"))
    agent = small("ppo", "CartPole-v1", seed=1)
    agent.save_weights(tmp_path / "own.weights.h5")
    before = state_of(agent)
    with pytest.raises(tfrl.InputError, match="is damaged"):
        agent.load_weights(path)
    assert_same(state_of(agent), before)
    assert agent.env_steps == 0


@pytest.mark.filterwarnings("error::UserWarning")
def test_any_legal_path_takes_every_format(cartpole_agent, tmp_path):
    folder = tmp_path / "net=[64,64] *?{a}%d 左"
    episodes = tfrl.record(cartpole_agent, "CartPole-v1", steps=50, seed=0)
    cartpole_agent.save(folder / "agent.keras")
    agent = tfrl.load(folder / "agent.keras")
    for name in "lr=0.5", "policy.tflite":
        assert tfrl.verify(tfrl.runtime.load(agent.export(folder / name)), episodes, min_agreement=1).passed


def test_an_unknown_suffix_gets_a_warning_that_lists_the_formats(cartpole_agent, tmp_path):
    with pytest.warns(UserWarning, match=r"\.json is no format.*\.tflite, \.c, \.h or \.onnx file, and a folder"):
        assert cartpole_agent.export(tmp_path / "model.json") == tmp_path / "model.json" / "1"


def test_an_export_takes_the_next_version_when_another_has_taken_its_own(cartpole_agent, tmp_path, monkeypatch):
    first, latency = cartpole_agent.export(tmp_path), check.latencies

    def meanwhile(*arguments):
        shutil.copytree(first, tmp_path / "2")
        return latency(*arguments)

    monkeypatch.setattr(check, "latencies", meanwhile)
    assert cartpole_agent.export(tmp_path) == cartpole_agent.export_report.path == tmp_path / "3"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["1", "2", "3"]


KILLED = """
import os, sys, pathlib
from tfrl.core.files import staged
with staged(pathlib.Path(sys.argv[1])) as draft:
    draft.write_text("half")
    os._exit(9)
"""


def test_the_next_writer_clears_a_killed_ones_draft_and_no_living_ones(tmp_path):
    with staged(tmp_path / "living") as living:
        living.write_text("whole")
        subprocess.run([sys.executable, "-c", KILLED, tmp_path / "killed"], check=False)
        assert len(list(tmp_path.glob(".tfrl-*"))) == 2
        with staged(tmp_path / "next") as draft:
            draft.write_text("whole")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"living": "whole", "next": "whole"}
