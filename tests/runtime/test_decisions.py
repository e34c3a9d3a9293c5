"""Decisions, their late rewards, and the episodes that the two become."""

import json
import os
import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces

import tfrl
from tests.roster import STORED
from tests.shop import AtRandom, Shop, requests, share_of_best, worth
from tfrl.cli import main


@pytest.fixture(scope="module")
def bandit():
    agent = tfrl.Bandit(Shop, candidates="items", seed=0, max_ids=10, network=(32, 32), exploration=1000)
    agent.fit(tfrl.record(AtRandom(), Shop, 600, seed=0), epochs=10, verbose=0)
    return agent


@pytest.fixture(scope="module")
def model(bandit, tmp_path_factory):
    return bandit.export(tmp_path_factory.mktemp("bandit") / "bandit.tflite", verbose=False)


@pytest.fixture
def actor(model, tmp_path):
    return tfrl.runtime.load(model, seed=0, log=tmp_path / "log")


def test_shuffled_rewards_find_their_decisions_among_any_number_of_candidates(actor, bandit, model, tmp_path):
    seen = [each for count in (2, 4, 7) for each in requests(200, count)]
    with ThreadPoolExecutor(8) as pool:
        made = {
            decision.id: (decision, each) for decision, each in zip(pool.map(actor.decide, seen), seen, strict=True)
        }
    late = tfrl.runtime.load(model, log=tmp_path / "log")
    for id in np.random.default_rng(0).permutation(list(made)):
        late.reward(worth(made[id][1])[made[id][0].action], id=id)
    log = tfrl.Episodes.load(tmp_path / "log")
    assert (sorted(log.ids), log.terminations.all()) == (sorted(made), True)
    for step, (decision, each) in enumerate(map(made.get, log.ids)):
        count = log.observations["action_mask"][step].sum()
        assert tuple(log.observations["items"]["name"][step, :count]) == each["items"]["name"]
        assert (log.observations["user"][step], log.actions[step]) == (each["user"], decision.action)
        assert log.rewards[step] == worth(each)[decision.action]
        assert np.exp(log.log_probs[step]) == pytest.approx(decision.probability)

    log.save(tmp_path / "log.npz")
    saved = tfrl.Episodes.load(tmp_path / "log.npz", spaces=actor.spaces)
    assert (saved.ids.tolist(), saved.observations["user"].tolist()) == (
        log.ids.tolist(),
        log.observations["user"].tolist(),
    )
    found, truth = (
        tfrl.estimate(tfrl.runtime.load(model), log),
        np.mean([worth(each)[bandit.act(each)] for each in seen]),
    )
    assert found["reason"] is None
    assert found["low"] < truth < found["high"] < found["low"] + 0.5
    for student in tfrl.Bandit(log, seed=0), tfrl.Bandit(Shop, policy=bandit.policy):
        student.fit(saved, epochs=10, verbose=0)
        assert share_of_best(student, masked=bool(student.spaces.mask)) > 0.9


def test_sessions_that_interleave_become_episodes(actor, model, tmp_path):
    other, (seen,) = tfrl.runtime.load(model, log=tmp_path / "log"), requests(1)
    steps = [(actor, "a"), (other, 7), (other, "a"), (actor, None), (actor, "7"), (actor, "a"), (other, "a")]
    ids = [each.decide(seen, session).id for each, session in steps]
    for number in 6, 5, 4, 3, 2, 0:
        other.reward(number, terminated=number == 2, id=ids[number])
    actor.reward(10, id=ids[0])
    assert np.isnan(tfrl.Episodes.load(tmp_path / "log").rewards).sum() == 1
    log = tfrl.Episodes.load(tmp_path / "log", missing_reward=-1)
    assert [each.rewards.tolist() for each in log] == [[10, 2], [5, 6], [-1, 4], [3]]
    assert log.terminations[log.ends].tolist() == [True, False, False, True]
    assert tfrl.Episodes.load(tmp_path / "log", missing_reward="skip").lengths.tolist() == [2, 2, 1, 1]


def test_a_session_keeps_its_order_within_one_tick_of_a_coarse_clock(actor, tmp_path, monkeypatch):
    monkeypatch.setattr("time.time_ns", lambda: 10**18)
    ids = [actor.decide(each, "one").id for each in requests(20)]
    assert tfrl.Episodes.load(tmp_path / "log").ids.tolist() == ids


def test_rewards_may_come_in_a_table_as_people_save_it(actor, tmp_path):
    ids = [actor.decide(each, "one").id for each in requests(3)]
    text = f"\ufeffUser ID;Decision ID;Reward;Terminated\n1; {ids[2]} ;1,5;no\n2;{ids[0]};2;yes\n3;unknown;9;no\n"
    (tmp_path / "rewards.csv").write_text(text, "utf-8")
    with pytest.warns(UserWarning, match="1 of 3 rewards are for decisions that .* does not hold, such as 'unknown'"):
        log = tfrl.Episodes.load(tmp_path / "log", rewards=tmp_path / "rewards.csv", missing_reward=0)
    assert (log.rewards.tolist(), log.lengths.tolist()) == ([2, 0, 1.5], [1, 2])
    frame = pd.DataFrame({"id": ids, "paid": [1, 2, 3]})
    assert tfrl.Episodes.load(tmp_path / "log", rewards=frame, reward_column="paid").rewards.tolist() == [1, 2, 3]
    with pytest.raises(tfrl.InputError, match="no columns for ids='decision_id or id'"):
        tfrl.Episodes.load(tmp_path / "log", rewards=pd.DataFrame({"user_id": ids, "reward": 1}))


def test_a_cut_a_copy_and_damage_cost_only_the_records_that_they_hit(actor, tmp_path):
    ids = [actor.decide(each).id for each in requests(5)]
    actor.reward(1, id=ids[0])
    actor.decide(requests(1)[0])
    (file,) = (tmp_path / "log").glob("*.decisions.open")
    os.truncate(file, file.stat().st_size - 3)
    shutil.copy(file, copy := file.with_name("copy.decisions"))
    log = tfrl.Episodes.load(tmp_path / "log", missing_reward=0)
    assert (log.ids.tolist(), log.rewards.tolist()) == (ids, [1, 0, 0, 0, 0])
    copy.write_bytes(copy.read_bytes().replace(bytes.fromhex(ids[2]), bytes(16)))
    with pytest.warns(UserWarning, match="has damaged records"):
        assert tfrl.Episodes.load(copy).ids.tolist() == ids[:2] + ids[3:]


def test_a_copied_actor_and_act_share_the_log(actor, tmp_path):
    (seen,) = requests(1)
    pickle.loads(pickle.dumps(actor)).reward(1, id=actor.decide(seen).id)
    with pytest.raises(tfrl.InputError, match=r"Give id=decision\.id"):
        actor.reward(1)
    actor.act(seen)
    actor.reward(2, terminated=True)
    log = tfrl.Episodes.load(tmp_path / "log")
    assert (log.rewards.tolist(), log.ids[1]) == ([1, 2], "")
    assert len(set(actor.spaces.observation.entries["user"].to_tensor(log.observations["user"], "user"))) == 1


def test_bad_input_is_named(actor):
    (seen,) = requests(1)
    for call, message in [
        (lambda: actor.reward(1, id=12), "must be the string decision.id"),
        (lambda: actor.reward(np.nan, id=actor.decide(seen).id), "finite number"),
        (lambda: actor.decide(seen, session=[1]), "session is"),
        (lambda: actor.decide(seen | {"items": {"x": [], "name": []}}), "has 0 candidates"),
        (lambda: actor.decide(seen | {"items": seen["items"] | {"name": ["a"]}}), "has shape"),
        (lambda: actor.act(requests(1, 5)[0]), "Use decide"),
        (lambda: tfrl.runtime.load(STORED / "recurrent" / "policy.tflite").decide([0, 0]), "keeps no memory"),
    ]:
        with pytest.raises(tfrl.InputError, match=message):
            call()


def test_the_command_line_names_choices_that_do_not_start_at_0(tmp_path, capsys):
    own = tfrl.Spaces(spaces.Box(0, 1, (1,)), spaces.Discrete(2, start=1))
    agent = tfrl.Bandit(tfrl.Episodes([[0], [1]], [1, 2], [0, 1], spaces=own, action_words=["a", "b"]), seed=0)
    model = agent.export(tmp_path / "policy.tflite", verbose=False)
    (tmp_path / "requests").write_text("[0]\n" * 20)
    assert main(["decide", str(model), str(tmp_path / "requests"), "--log", str(tmp_path / "log"), "--seed", "0"]) == 0
    answers = map(json.loads, capsys.readouterr().out.splitlines())
    assert {(each["action"], each["word"]) for each in answers} == {(1, "a"), (2, "b")}


def test_any_policy_decides_at_the_command_line(tmp_path, capsys):
    (tmp_path / "requests").write_text("[0, 0, 0.1, 1]\n\n[0, 0, -0.1, -1]\n[1]\n")
    model = str(STORED / "cartpole" / "policy.tflite")
    assert main(["decide", model, str(tmp_path / "requests"), "--log", str(tmp_path / "log"), "--seed", "0"]) == 2
    printed = capsys.readouterr()
    assert "Line 4 of" in printed.err
    answers, log = list(map(json.loads, printed.out.splitlines())), tfrl.Episodes.load(tmp_path / "log")
    assert [(each["id"], each["action"]) for each in answers] == list(zip(log.ids, [1, 0], strict=True))
    (tmp_path / "requests").write_text("[0, 0, 0.1, 1]\n", "utf-16")
    assert main(["decide", model, str(tmp_path / "requests"), "--log", str(tmp_path / "log")]) == 2
    assert "'utf-8' codec can't decode" in capsys.readouterr().err
