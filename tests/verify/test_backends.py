"""A saved agent moves between backends. The torch test needs `pip install torch`, which `make verify` does."""

import os
import subprocess
import sys

import pytest

from saved_models.recipes import RECIPES
from tests.roster import SMALL, STORED

pytestmark = pytest.mark.verify

RELAY = """
import sys
from pathlib import Path
import numpy as np
import tfrl
from tests.roster import DISCRETE_ONLY, IMITATORS, SMALL, assert_same, differ, small, state_of

folder, leg = Path(sys.argv[1]), int(sys.argv[2])
SMALL["c51"] |= {"v_min": None, "v_max": None}  # CartPole's returns need a wider support.
for name in SMALL:
    env = "CartPole-v1" if name in DISCRETE_ONLY else "Pendulum-v1"
    agent = tfrl.load(folder / f"{name}.keras") if leg else small(name, env)
    if leg:
        assert_same(state_of(agent), np.load(folder / f"{name}_state.npz").values())
        assert tfrl.verify(agent, folder / f"{name}.npz").passed
    before, steps, episodes = state_of(agent), agent.env_steps, tfrl.record(agent, env, steps=256, seed=0)
    if name in {"bc", "flowbc", "iql", "bandit"}:
        agent.fit(episodes, 1, verbose=0)
    else:
        agent.fit(env, 256, verbose=0, **({"demonstrations": episodes} if name in IMITATORS else {}))
    counted = agent.min_minibatches * agent.batch_size if name == "iql" else 256 - 26 * (name == "bandit")  # held out
    assert differ(before, state_of(agent)) and agent.env_steps == steps + counted
    agent.save(folder / f"{name}.keras")
    np.savez(folder / f"{name}_state.npz", *state_of(agent))
    tfrl.record(agent, env, steps=100, seed=0).save(folder / f"{name}.npz")
    print(name)
"""
ON_TORCH = """
import sys
import pytest
import tfrl
from saved_models.recipes import RECIPES

for name, recipe in RECIPES.items():
    agent = tfrl.load(f"saved_models/{name}/agent.keras")
    stored = tfrl.runtime.load(f"saved_models/{name}/policy.tflite")
    assert tfrl.verify(agent, tfrl.record(stored, recipe.env, steps=100, seed=0)).passed
    with pytest.raises(tfrl.InputError, match="Set KERAS_BACKEND to tensorflow or jax"):
        agent.fit(recipe.env, 100)
    agent.export(f"{sys.argv[1]}/{name}.tflite")

for gaussian in [*tfrl.Gaussian.legal_setups(squash=True), tfrl.Gaussian("full", sde_steps=2)]:
    agent = tfrl.PPO("Reacher-v5", network=4, gaussian=gaussian)
    assert abs(agent.act([0.1] * 10, deterministic=False)).max() <= 1
"""


def run(backend, program, *arguments):
    command, environment = [sys.executable, "-c", program, *arguments], {**os.environ, "KERAS_BACKEND": backend}
    return subprocess.run(command, env=environment, cwd=STORED.parent, check=True, stdout=subprocess.PIPE, text=True)


def test_every_agent_goes_from_tensorflow_to_jax_and_back(tmp_path):
    for leg, backend in enumerate(["tensorflow", "jax", "tensorflow"]):
        assert run(backend, RELAY, tmp_path, str(leg)).stdout.split() == list(SMALL)


def test_on_torch_an_agent_loads_acts_and_exports(tmp_path):
    assert run("torch", ON_TORCH, tmp_path).stdout.count("Wrote") == len(RECIPES)
