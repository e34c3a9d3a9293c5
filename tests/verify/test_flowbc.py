"""FlowBC with its default settings, on demonstrations from scripts."""

import numpy as np
import pytest

import tfrl
from tests.demonstrated import Detour, Obstacle, Pick, Picker, write_lerobot
from tests.roster import under_scores

pytestmark = pytest.mark.verify


@pytest.mark.parametrize("seed", [101, *under_scores(102, 103)])
def test_it_passes_an_obstacle_that_the_demonstrations_pass_on_either_side(seed):
    agent = tfrl.FlowBC(Obstacle(), seed=seed)
    agent.fit(tfrl.record(Detour(seed=seed), Obstacle, 20, seed=seed), verbose=0)
    for deterministic in True, False:
        scores = agent.evaluate(Obstacle, 200, deterministic=deterministic, info_keys=["crash", "goal"], seed=10_000)
        print(seed, deterministic, scores["crash"], scores["goal"])
        assert scores["crash"] < 0.05
        assert scores["goal"] > 0.9


@pytest.mark.parametrize("seed", under_scores(101, 102, 103))
def test_it_learns_from_the_camera_of_a_lerobot_dataset(seed, tmp_path):
    env = Pick(camera=True)
    shown = tfrl.record(Picker(env), env, 200, seed=seed)
    features = {"observation.state": shown.observations["agent_pos"], "observation.image": shown.observations["pixels"]}
    features |= {"action.target": np.float32(shown.actions["target"]), "action.grip": shown.actions["grip"]}
    agent = tfrl.FlowBC(env, relative_to="agent_pos", seed=seed)
    agent.fit(write_lerobot(tmp_path, features, shown.lengths), epochs=20, verbose=0)
    print(seed, successes := agent.evaluate(env, 200, seed=10_000)["episode_return"])
    assert successes > 0.8
