"""Limits, fine-tuning and demonstrations learn with default settings. benchmarks/limits.py has the longer runs."""

import pytest

import tfrl
from benchmarks import limits
from benchmarks.limit_tasks import Dock, Pilot
from tests.roster import under_scores

pytestmark = [pytest.mark.verify, pytest.mark.filterwarnings("ignore:This run ended over")]


@pytest.mark.parametrize("algorithm", ["PPO", *under_scores("SAC")])
def test_a_clone_improves_on_its_pid_within_the_limit_and_without_a_dip(algorithm):
    print(found := limits.servo(getattr(tfrl, algorithm), 2))
    assert found["gain"] >= 0.1 and found["cost"] <= 1 and found["lowest"] >= -0.15


@pytest.mark.parametrize("algorithm", ["PPO", *under_scores("SAC")])
def test_the_best_return_under_a_limit_is_found_in_any_unit(algorithm):
    print(found := limits.haul(getattr(tfrl, algorithm), 1))
    for unit in "0.001", "1000":
        assert found[f"return at {unit}"] >= 0.9 and found[f"cost at {unit}"] <= 1.1


def test_demonstrations_solve_a_sparse_task():
    shown = tfrl.record(Pilot(1), Dock, 20, seed=1000)
    print(steps := limits.steps_to_dock(tfrl.SAC, 1, shown))
    assert steps <= limits.LONGEST_DOCKING / 5
