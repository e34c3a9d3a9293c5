"""A device that still has the first release acts from today's exports. These tests need the project's git history."""

import subprocess
import sys
from pathlib import Path

import keras
import pytest

import tfrl
from tests.roster import small

pytestmark = pytest.mark.verify
HERE = Path(__file__).parent


@pytest.fixture(scope="module")
def first_release(tmp_path_factory):
    folder = tmp_path_factory.mktemp("first")
    archive = subprocess.check_output(["git", "archive", "0930fb2", "tfrl"], cwd=HERE.parents[1])
    subprocess.run(["tar", "-x"], input=archive, cwd=folder, check=True)
    return folder


def assert_plays_alike(first_release, path, env):
    program = (
        f"import tfrl; assert not hasattr(tfrl, 'PQN'); actor = tfrl.runtime.load({str(path)!r})\n"
        f"print([tfrl.evaluate(actor, '{env}', seed=0, deterministic=d)['episode_returns'] for d in (True, False)])"
    )
    actor = tfrl.runtime.load(path)
    wanted = [tfrl.evaluate(actor, env, seed=0, deterministic=each)["episode_returns"] for each in (True, False)]
    assert subprocess.check_output([sys.executable, "-c", program], cwd=first_release, text=True) == f"{wanted}\n"


@pytest.mark.parametrize(
    ("algorithm", "env", "settings"),
    [
        ("ppo", "CartPole-v1", {"memory": keras.layers.GRUCell(4)}),
        ("pqn", "CartPole-v1", {}),
        ("td7", "Pendulum-v1", {}),
    ],
)
def test_it_plays_a_tflite_file_and_a_saved_model_as_todays_does(first_release, algorithm, env, settings, tmp_path):
    agent = small(algorithm, env, **settings)
    agent.fit(env, 256, verbose=0)
    for name in "policy.tflite", "served":
        assert_plays_alike(first_release, agent.export(tmp_path / name, verbose=False), env)


def test_it_acts_with_what_a_device_has_learned(first_release, tmp_path):
    actor = tfrl.runtime.load(HERE / "2" / "learners" / "ppo.tflite")
    actor.fit("CartPole-v1", 4096, verbose=False)
    actor.save(tmp_path / "learned.tflite")
    assert_plays_alike(first_release, tmp_path / "learned.tflite", "CartPole-v1")
