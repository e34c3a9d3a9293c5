"""Strings, candidates, decisions, limits and chunks open as they were stored."""

import numpy as np
import pytest

import tfrl
from tests.shop import requests
from tests.stored.served import BANDITS, FOLDER, limited


@pytest.mark.parametrize("name", ["bandit.keras", *BANDITS])
def test_a_bandit_scores_strings_and_candidates_as_it_did(name):
    load = tfrl.load if name.endswith(".keras") else tfrl.runtime.load
    np.testing.assert_allclose(load(FOLDER / name).scores(requests(8)), np.load(FOLDER / "scores.npy"), atol=1e-5)


def test_decisions_find_their_rewards():
    logged, saved = (
        tfrl.Episodes.load(FOLDER / "decisions", missing_reward=9),
        tfrl.Episodes.load(FOLDER / "decided.npz"),
    )
    for episodes in logged, saved:
        assert episodes.rewards.tolist() == [0, 1, 2, 9]
        assert episodes.observations["user"].tolist() == [each["user"] for each in requests(4)]
    for field in "actions", "log_probs", "ids":
        np.testing.assert_array_equal(getattr(logged, field), getattr(saved, field))


@pytest.mark.filterwarnings("ignore:This run")
def test_an_agent_goes_on_under_its_limit():
    agent = tfrl.load(FOLDER / "limited.keras")
    assert agent.cost_limit == 1
    np.testing.assert_allclose(limited(agent), np.load(FOLDER / "limited.npy"), rtol=1e-3)


@pytest.mark.parametrize("name", ["flowbc.tflite", "flowbc.c"])
def test_an_export_plays_its_chunks_as_recorded(name):
    assert tfrl.verify(tfrl.runtime.load(FOLDER / name), FOLDER.parent / "5" / "flowbc.npz", min_agreement=1).passed
