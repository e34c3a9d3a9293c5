"""Agents and exports that several files share, since each export takes a second or two. Tests must not change them."""

import functools

import keras
import pytest

import tfrl
from tests.export.test_quantization import shaken
from tests.roster import STORED, small
from tfrl.cli import main


@pytest.fixture(scope="session")
def cartpole_file(tmp_path_factory):
    """A function from a suffix to the stored CartPole policy in that format, as the command line exports it."""

    @functools.cache
    def export(suffix):
        path = tmp_path_factory.mktemp("cartpole") / f"policy{suffix}"
        assert main(["export", str(STORED / "cartpole" / "agent.keras"), str(path)]) == 0
        return path

    return export


@pytest.fixture(scope="session")
def headers(tmp_path_factory):
    """A recurrent agent, its episodes, and for two modes its header with the report. The headers share a folder."""
    folder = tmp_path_factory.mktemp("headers")
    agent = shaken(small("ppo", "Pendulum-v1", memory=keras.layers.GRUCell(4)))
    episodes, reports = tfrl.record(agent, "Pendulum-v1", 5, deterministic=False, seed=0), {}
    for mode, name in (None, "plain.h"), ("full_int8", "2 arms.h"):
        agent.export(folder / name, quantize=mode, calibration=episodes)
        reports[mode] = agent.export_report
    return agent, episodes, reports
