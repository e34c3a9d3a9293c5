"""From ten scripted demonstrations and no reward, GAIL gets 0.9 of the way from random play to the expert."""

import statistics

import pytest

import tfrl
from examples.imitate_a_log import Farmer, Harvest
from tests.episodes.test_episodes import Guess
from tests.experts import PUMP, SWING_UP, unrewarded

pytestmark = pytest.mark.verify


@pytest.mark.parametrize(
    ("env", "expert", "steps"),
    [
        pytest.param("Acrobot-v1", PUMP, 100_000, id="acrobot"),
        pytest.param("Pendulum-v1", SWING_UP, 200_000, id="pendulum", marks=pytest.mark.scores),
        pytest.param(Harvest, Farmer(), 200_000, id="harvest", marks=pytest.mark.scores),
    ],
)
def test_gail_beside_bc(env, expert, steps):
    def score(actor):
        return tfrl.evaluate(actor, env, 100, seed=0)["episode_return"]

    make = unrewarded(env)
    demonstrations = tfrl.record(expert, make, 10, seed=500)
    worst, best = score(Guess(make().action_space)), score(expert)
    shares = {"GAIL": [], "BC": []}
    for seed in 1, 2, 3:
        gail, bc = tfrl.GAIL(make, seed=seed), tfrl.BC(make, seed=seed)
        gail.fit(make, steps, demonstrations=demonstrations, verbose=0)
        bc.fit(demonstrations, verbose=0)
        for name, agent in {"GAIL": gail, "BC": bc}.items():
            shares[name].append(round((score(agent) - worst) / (best - worst), 3))
    print(f"Random {worst:.1f}, expert {best:.1f}, {shares}")
    assert statistics.median(shares["GAIL"]) >= 0.9
