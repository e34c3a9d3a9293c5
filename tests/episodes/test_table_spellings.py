"""What other programs call a table's columns, and how they write its labels, units and numbers."""

import gymnasium as gym
import numpy as np
import pytest

import tfrl
from tests.episodes.test_episodes import assert_equal
from tests.episodes.test_table import CLEAN

pytestmark = pytest.mark.filterwarnings("error")


def table(separator=",", **columns):
    rows = [columns, *zip(*columns.values(), strict=True)]
    return "".join(separator.join(f'"{cell}"' for cell in row) + "\n" for row in rows)


@pytest.mark.parametrize(
    ("labels", "encoding", "lengths"),
    [
        (["Lauf-ä", "Lauf-ä", "Lauf-ö"], "cp1252", [2, 1]),
        (["да", "да", "ну"], "cp1251", [2, 1]),
        (["aB", "aB", "Ab"], "utf-8", [2, 1]),
        (["Maße", "Maße", "Masse"], "utf-8", [2, 1]),
        (["é", "e\u0301", "e"], "utf-8", [2, 1]),
    ],
)
def test_labels_that_differ_are_different_episodes(load, labels, encoding, lengths):
    assert load(table(episode=labels, obs=[1, 2, 3], action=[0, 1, 0]), encoding).lengths.tolist() == lengths


@pytest.mark.parametrize(
    "ends",
    [
        {"terminal": [0, 1, 0, 0, 0], "timeouts": [0, 0, 1, 0, 0]},
        {"terminations": [0, 1, 0, 0, 0], "truncations": [0, 0, 1, 0, 0]},
        {"Terminals": [0, 1, 0, 0, 0], "episode_id": [7, 7, 3, 5, 5]},
        {"dones": [0, 1, 0, 0, 0], "episode_starts": [1, 0, 1, 1, 0]},
        {"dones": [0, 1, 1, 0, 0], "timeout": [0, 0, 1, 0, 0]},
        {"terminated": [0, 1, 0, 0, 0], "done": [0, 1, 1, 0, 0]},
    ],
    ids=lambda ends: " ".join(ends),
)
def test_a_table_and_an_npz_take_the_same_spellings(load, ends, tmp_path):
    columns = {"states": [0.5, 1, 2, 3, 4], "acts": [0, 1, 0, 1, 0], "rews": [1, 2, 3, 4, 5], **ends}
    np.savez(tmp_path / "log.npz", **columns)
    for episodes in load(table(**columns)), tfrl.Episodes.load(tmp_path / "log.npz"):
        assert (episodes.lengths.tolist(), episodes.returns.tolist()) == ([2, 1, 2], [3, 3, 9])
        assert episodes.terminations.tolist() == [0, 1, 0, 0, 0]


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("cost", ["low", "high"]),
        ("action_probs", ["[0.5, 0.5]"] * 2),
        ("episode_start", ["2025-01-01"] * 2),
        ("timeout", [30, 60]),
    ],
)
def test_a_column_that_only_has_such_a_name_is_left_out(load, name, cells):
    with pytest.warns(UserWarning, match=f"The column '{name}' is not read as"):
        episodes = load(table(obs=[1, 2], action=[0, 1], **{name: cells}))
    assert_equal(episodes, load(table(obs=[1, 2], action=[0, 1])))


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"reward": [1, "", 3]}, "row 3, column 'reward' is empty"),
        ({"cost": [1, 2, "ERR"]}, "row 4, column 'cost' is 'ERR'"),
        ({"cost": [1, 1, 1], "reward": ["$1", "$2", "$3"]}, r"row 2, column 'reward' is '\$1'"),
        ({"reward": ["1,250", 1, 1]}, "give decimal="),
        ({"terminal": ["", 1, ""]}, "row 2, column 'terminal' is empty"),
        ({"terminal": "FTF"}, "row 2, column 'terminal' is 'F'"),
        ({"terminal": [1, 2, 1]}, "row 3, column 'terminal' is 2"),
        ({"probability": [0.5, 0, 1]}, "row 3, column 'probability' is 0, but must be above 0"),
        ({"timeout": [1, 1, 1]}, "1 in every row.* truncation_column"),
        ({"terminated": [0, 0, 0], "terminal": [0, 1, 0]}, "both 'terminated' and 'terminal', and they differ"),
        ({"rewards": [1, 2, 3], "reward": [1, 2, 4]}, "both 'rewards' and 'reward', and they differ"),
        ({"episode": "aaa", "episode_id": [1, 1, 2]}, "both 'episode' and 'episode_id', and they differ"),
    ],
)
def test_rewards_and_ends_in_doubt_are_refused_until_the_column_is_ignored(load, columns, message):
    text, (*_, last) = table(obs=[1, 2, 3], action=[0, 1, 0], **columns), columns
    with pytest.raises(tfrl.InputError, match=f"{message}.* ignored_columns"):
        load(text)
    others = {name: cells for name, cells in columns.items() if name != last}
    assert_equal(load(text, ignored_columns=last), load(table(obs=[1, 2, 3], action=[0, 1, 0], **others)))


@pytest.mark.filterwarnings("error")
def test_two_columns_may_say_the_same(load):
    twice = {"episode": "aab", "episode_id": [7, 7, 3], "reward": [1, 2, 4], "rews": [1.0, 2.0, 4.0]}
    assert load(table(obs=[1, 2, 3], action=[0, 1, 0], **twice)).returns.tolist() == [3, 4]


def test_rewards_that_nobody_asked_for_get_in_no_way(load):
    text = table(obs=[1, 2], action=[0, 1], reward=[3, 4])
    assert load(text).returns.tolist() == [7]
    assert load(text, observation_columns=["obs", "reward"]).rewards is None
    assert tfrl.Episodes.concatenate([load(text), load(text.replace("reward", "note"))]).rewards is None
    with pytest.raises(tfrl.InputError, match="row 3, column 'reward' is 'x'"):
        load(text.replace("4", "x"), reward_column="reward")


@pytest.mark.parametrize("units", [",m/s,°C,,", "-,[1/s],N/A,-,0/1", "\nRN,m,s,,\n,Avg,Smp,Smp,Smp"])
def test_rows_of_units_are_skipped(load, units):
    text = CLEAN.replace("\n", f"\n{units}\n", 1)
    assert_equal(load(text, "cp1252"), load(CLEAN))
    with pytest.raises(tfrl.InputError, match=f"row {6 + units.count(chr(10))}, column 'obs1' is 'six'"):
        load(text.replace("5,6", "5,six"))


@pytest.mark.parametrize("first", ["ERR,0", "NaN,NaN", "ERR,heat", ",cool", "about 0.5,cool"])
def test_a_damaged_first_step_is_not_taken_for_units(load, first):
    action = "heat" if first[-1] in "tl" else "1"
    with pytest.raises(tfrl.InputError, match="row 2, column 'obs'"):
        load(f"obs,action\n{first}\n1,{action}\n2,{action}\n")


def test_a_row_of_totals_is_no_step(load):
    assert load("time,obs,action\n0,1,1\n1,2,0\nTotal,3,1\n").observations.tolist() == [1, 2]
    assert load("episode,obs,action\nmean,1,1\nmean,2,0\n").observations.tolist() == [1, 2]


@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize("marks", [",.", ".,", " ,", " .", "\u00a0,", "\u202f,", "'.", "\u2019."])
def test_thousands_separators(load, separator, marks):
    numbers = [[1250.5, 2000], [-1234567.25, 13000], [0.5, 999]]
    first, second = ([f"{row[side]:,}".translate(str.maketrans(",.", marks)) for row in numbers] for side in (0, 1))
    text = table(separator, obs0=first, obs1=second, action=[0, 1, 0])
    assert load(text).observations.tolist() == numbers
    if marks != "\u202f,":
        assert load(text, "cp1252").observations.tolist() == numbers


def test_only_numbers_that_read_either_way_are_refused(load, monkeypatch):
    def observations(*cells, **options):
        return load(table(";", obs=cells, action=[0] * len(cells)), **options).observations.ravel().tolist()

    assert observations("1,250", "1,250,000") == [1250, 1250000]
    assert observations("1,250", "0,500") == [1.25, 0.5]
    assert observations("1,250", "7", decimal=".") == [1250, 7]
    monkeypatch.setattr("tfrl.episodes.frames.SAMPLE_ROWS", 1)
    assert observations(*["0"] * 150, "1.250", "0,5")[-2:] == [1250, 0.5]
    with pytest.raises(tfrl.InputError, match=r"'1,250' in row 152.* decimal=',', and if not, decimal='.'"):
        observations(*["0"] * 150, "1,250")
    for cell in "12,50.5", "1 2", "1.250.5":
        with pytest.raises(tfrl.InputError, match="row 3, column 'obs'"):
            observations("0.5", cell)


@pytest.mark.parametrize("spaces", ["CartPole-v1", lambda: gym.make("CartPole-v1")], ids=["id", "function"])
def test_an_id_or_a_function_stands_for_its_spaces(load, spaces):
    episodes = load("obs0,obs1,obs2,obs3,action\n0,0,0,0,1\n", spaces=spaces)
    env = gym.make("CartPole-v1")
    assert episodes.spaces == tfrl.Spaces(env.observation_space, env.action_space)
    assert episodes.observations.dtype == "float32"
