"""Each turn of the example's loop improves on the one before, with no env in training."""

import statistics

import pytest

from examples import thermostat

pytestmark = [pytest.mark.verify, pytest.mark.scores]


def test_the_first_policy_beats_the_thermostat_and_the_second_the_first(tmp_path, monkeypatch):
    runs = []
    for seed in 1, 2, 3:
        (folder := tmp_path / str(seed)).mkdir()
        monkeypatch.chdir(folder)
        runs.append(thermostat.main(seed=seed))
    assert all(each["first policy"] > each["old thermostat"] for each in runs)
    assert statistics.median(each["second policy"] - each["first policy"] for each in runs) > 0
