"""The kinds of file that came with format version 5 and that the folder `5/` lacks. This script wrote `5b/`."""

import contextlib
from pathlib import Path

import numpy as np

import tfrl
from tests.agents.test_limits import Toll
from tests.roster import small
from tests.shop import AtRandom, Shop, requests

FOLDER = Path(__file__).parent / "5b"
BANDITS = "bandit.tflite", "bandit/1"


def write_bandit():
    """Writes a bandit with strings and candidates, its scores, and four decisions of which three have a reward."""
    bandit = small("bandit", Shop, candidates="items", max_ids=10, network=4)
    bandit.fit(tfrl.record(AtRandom(), Shop, 200, seed=0), epochs=3, verbose=0)
    bandit.save("bandit.keras")
    np.save("scores.npy", bandit.scores(requests(8)))
    bandit.export("bandit")
    actor = tfrl.runtime.load(bandit.export("bandit.tflite"), log="decisions", seed=0)
    for reward, decision in enumerate([actor.decide(each) for each in requests(4)][:3]):
        actor.reward(reward, id=decision.id)
    del actor  # This finishes its file.
    tfrl.Episodes.load("decisions", missing_reward=9).save("decided.npz")


def limited(agent):
    """Returns an agent's figures after a further update under its limit."""
    history = agent.fit(Toll, 64, epochs=1, verbose=0).history
    return np.array([history[name][0] for name in ("cost_multiplier", "episode_cost", "loss")])


def write_limited():
    agent = small("ppo", Toll, cost_limit=1, network=4)
    agent.fit(Toll, 1024, verbose=0)
    agent.save("limited.keras")
    np.save("limited.npy", limited(tfrl.load("limited.keras")))


if __name__ == "__main__":
    FOLDER.mkdir()
    with contextlib.chdir(FOLDER):
        write_bandit()
        write_limited()
        for name in "flowbc.tflite", "flowbc.c":
            tfrl.load("../5/flowbc.keras").export(name)
