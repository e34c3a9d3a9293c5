"""Every agent's exports act like it on raw observations."""

import numpy as np
import pytest

import tfrl
from tests.probes import Aim, observations_of
from tests.roster import small

pytestmark = pytest.mark.backends


@pytest.fixture(scope="module")
def agent(algorithm):
    agent = small(algorithm, Aim(0, 1000))
    agent.fit(lambda: Aim(0, 1000), 6000, verbose=0)
    return agent


def test_the_agent_has_learned_despite_the_scales(agent):
    assert agent.evaluate(Aim(0, 1000), 50, seed=0)["episode_return"] > -0.05  # Ignoring the observation gets -0.25.


@pytest.mark.parametrize("name", ["policy.tflite", "policy"])
def test_normalisation_scaling_and_clipping_go_with_the_export(agent, name, tmp_path):
    actor = tfrl.runtime.load(agent.export(tmp_path / name))
    observations = observations_of(Aim(), 500)
    for rows in 1, 64, 500:
        for deterministic in True, False:
            found, wanted = (
                each.act_batch(observations[:rows], deterministic=deterministic, seed=3)[0] for each in (actor, agent)
            )
            np.testing.assert_allclose(found, wanted, atol=0.1)
    assert (found.min(), found.max()) == (0, 1000)  # Some samples were clipped, at each end.
    assert Aim(0, 1000).action_space.contains(actor.act(observations[0]))
