"""Every agent's exports act like it on raw observations."""

import numpy as np
import pytest

import tfrl
from tests.probes import Aim, Pick, observations_of
from tests.roster import DISCRETE_ONLY, small, under_verify

OTHER_MODES = "float16", "dynamic", "full_int8"


@pytest.fixture(scope="module")
def make(algorithm):
    return Pick if algorithm in DISCRETE_ONLY else lambda: Aim(0, 1000)


@pytest.fixture(scope="module")
def agent(algorithm, make):
    agent = small(algorithm, make)
    agent.fit(make, 12_000, verbose=0)
    return agent


@pytest.mark.core
@pytest.mark.backends
def test_the_agent_has_learned_despite_the_scales(agent, make):
    assert agent.evaluate(make, 50, seed=0)["episode_return"] > -0.05  # Ignoring the observation gets -0.25.


@pytest.mark.parametrize("name", [pytest.param("policy.tflite", marks=pytest.mark.backends), "policy"])
def test_normalisation_scaling_and_clipping_go_with_the_export(agent, make, name, tmp_path):
    actor, space = tfrl.runtime.load(agent.export(tmp_path / name)), make().action_space
    observations = observations_of(make(), 500)
    for rows in 1, 64, 500:
        for deterministic in True, False:
            found, wanted = (
                each.act_batch(observations[:rows], deterministic=deterministic, seed=3)[0] for each in (actor, agent)
            )
            np.testing.assert_allclose(found, wanted, atol=0.1)
    (leaf,) = agent.spaces.action.leaves
    if isinstance(agent, tfrl.SAC):  # Its squashed samples have narrowed to the two targets.
        assert (found.min(), found.max()) == pytest.approx((250, 750), abs=50)
    else:
        tails = np.random.default_rng(0).integers(2, size=(500, actor.noise_size))
        found = actor.act_batch(observations, noise=tails)[0]
        assert (found.min(), found.max()) == (leaf.low, leaf.high)  # Samples reach both ends, and go no further.
    assert space.contains(actor.act(observations[0]))
    assert tfrl.verify(actor, tfrl.record(agent, make, 50, seed=0), min_agreement=1).passed


@pytest.mark.core
@pytest.mark.parametrize("mode", ["int8", *under_verify(*OTHER_MODES)])
def test_a_quantised_export_keeps_the_return(agent, make, mode, tmp_path):
    episodes = tfrl.record(agent, make, 400, seed=100)
    if mode == "full_int8" and agent.layer_norm:
        with pytest.raises(tfrl.ExportError, match=r"cannot make these ops integer.* Use quantize='int8'"):
            agent.export(tmp_path / "a.tflite", quantize=mode, calibration=episodes)
        return
    actor = tfrl.runtime.load(agent.export(tmp_path / "a.tflite", quantize=mode, calibration=episodes))
    found, wanted = (tfrl.evaluate(each, make, 100, seed=0)["episode_return"] for each in (actor, agent))
    assert found >= wanted - 0.05 * (wanted + 0.3)  # Random actions get about -0.3.
    assert agent.export_report.agreement >= 0.98
    if mode == "float16":
        assert agent.export_report.max_error <= 1e-2
