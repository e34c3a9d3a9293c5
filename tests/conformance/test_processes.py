"""A new process trains, loads and goes on as this one does. One such process serves for all the agents."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tfrl
from tests.conformance.conftest import REWARDED, probes_for
from tests.conformance.test_state import ENV, OBSERVATIONS, SCHEDULE
from tests.roster import STORED, assert_same, differ, forget_replay, small, state_of

pytestmark = [pytest.mark.verify, pytest.mark.parametrize("name", REWARDED)]


def scheduled_agent(algorithm):
    agent = small(algorithm, ENV, learning_rate=SCHEDULE)
    agent.fit(ENV, 1024, verbose=0)
    return agent


def in_this_process(algorithm, folder):
    agent = scheduled_agent(algorithm)
    agent.save(folder / "agent.keras")
    retrained = state_of(agent)
    loaded = [*retrained, agent.predict(OBSERVATIONS), 1024, SCHEDULE(1024)]
    forget_replay(agent)
    agent.fit(ENV, 1024, verbose=0)
    return {"retrained": retrained, "loaded": loaded, "continued": state_of(agent)}


def in_the_new_process(algorithm, folder):
    np.savez(folder / "retrained.npz", *state_of(scheduled_agent(algorithm)))
    agent = tfrl.load(folder / "agent.keras")
    np.savez(folder / "loaded.npz", *state_of(agent), agent.predict(OBSERVATIONS), agent.env_steps, agent.learning_rate)
    agent.fit(ENV, 1024, verbose=0)
    np.savez(folder / "continued.npz", *state_of(agent))


def for_every_agent(function, folder):
    results = {}
    for name in REWARDED:
        (folder / name).mkdir(exist_ok=True)
        with probes_for(name):
            results[name] = function(name, folder / name)
    return results


@pytest.fixture(scope="module")
def two_processes(tmp_path_factory):
    """Returns a function that gives what both processes had at a stage: this one first, and then the new one."""
    here = for_every_agent(in_this_process, folder := tmp_path_factory.mktemp("processes"))
    subprocess.run([sys.executable, "-m", __name__, folder], cwd=STORED.parent, check=True)
    return lambda name, stage: (here[name][stage], list(np.load(folder / name / f"{stage}.npz").values()))


def test_the_same_seed_gives_the_same_weights_in_a_new_process(name, two_processes):
    assert_same(*two_processes(name, "retrained"))


def test_a_loaded_agent_has_the_same_actions_statistics_slots_steps_and_schedule(name, two_processes):
    assert_same(*two_processes(name, "loaded"))


def test_a_loaded_agent_trains_on_like_the_original(name, two_processes):
    assert_same(*two_processes(name, "continued"))
    assert differ(two_processes(name, "continued")[0], two_processes(name, "retrained")[0])


if __name__ == "__main__":
    for_every_agent(in_the_new_process, Path(sys.argv[1]))
