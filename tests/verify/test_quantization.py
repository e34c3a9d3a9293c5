"""Quantised exports of the agents that the conformance suite leaves out, and of action values from pixels."""

import pytest

import tfrl
from tests.probes import Aim, Catch
from tests.roster import small
from tfrl.export.distillation import distil

pytestmark = pytest.mark.verify


class Marksman:
    def reset(self):
        pass

    def act(self, observation):
        return [250 if observation[0] < 5.005 else 750]


@pytest.mark.parametrize("algorithm", ["gail", "bc"])
def test_imitators_keep_their_return(algorithm, tmp_path):
    def make():
        return Aim(0, 1000)

    agent, shown = small("bc", make), tfrl.record(Marksman(), make, 400, seed=0)
    agent.fit(shown, 30, verbose=0)
    if algorithm == "gail":  # From scratch it needs far longer.
        agent = small("gail", make, policy=agent)
        agent.fit(make, 1024, demonstrations=shown, verbose=0)
    for mode, most in (None, 1e-4), ("float16", 1e-2), ("int8", 0.1):
        agent.export(tmp_path / "a.tflite", quantize=mode, calibration=shown, validation_env=make)
        report = agent.export_report
        assert report.max_error <= most
        assert report.episode_return - report.random_return >= 0.95 * (report.agent_return - report.random_return) > 0.1


def test_a_classifier_of_images_learns_the_greedy_choice():
    agent = small("c51", Catch(), v_min=-1, v_max=1, normalize_observations=False, learning_rate=1e-3)
    agent.fit(Catch, 2000, verbose=0)
    seen = tfrl.record(agent, Catch, 300, deterministic=False, seed=0).observations
    student = distil(agent.policy, [seen[:600]])
    assert (student(seen[600:]).numpy() == agent.predict(seen[600:])).mean() > 0.95
