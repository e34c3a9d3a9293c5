"""Which columns are read, as what, and how the reader shows that."""

import argparse
import subprocess
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from gymnasium.spaces import Box, Discrete

import tfrl
from tests.episodes.test_episodes import assert_equal
from tfrl.cli import demonstrations
from tfrl.episodes.episodes import as_episodes
from tfrl.episodes.inferring import spaces_of_episodes

pytestmark = pytest.mark.filterwarnings("error")
LOG = (
    "obs_x,observer_id,action,action_time,reward,cost,done\n0.5,7,0,12.5,1,3,0\n1.5,7,1,13.5,2,3,1\n2.5,8,1,14,4,3,0\n"
)
DESCRIPTION = """\
episodes:           2 of length 1 to 2, with 3 steps
ending:             1 terminated, 1 unfinished
return:             mean 3.5, range 3 to 4
observation:        float64 (1,), range 0.5 to 2.5
action:             int64 (), range 0 to 1
final observations: unknown
probabilities:      unknown

Columns
observations:       obs_x
actions:            action
rewards:            reward
ends:               done
unread:             observer_id, action_time, cost"""


def frame(**columns):
    return tfrl.Episodes.load(pd.DataFrame({"action": 0} | columns))


def test_a_pattern_stops_at_a_words_end_and_the_rest_is_shown_as_unread(load):
    episodes = load(LOG)
    assert (episodes.observations.tolist(), episodes.actions.tolist()) == ([[0.5], [1.5], [2.5]], [0, 1, 1])
    assert episodes.describe() == DESCRIPTION
    assert episodes.describe(short=True).splitlines()[1].endswith("; unread: observer_id, action_time, cost.")
    assert load(LOG, observation_columns="obs*").observations.shape == (3, 1)
    assert load(LOG, observation_columns="observ*").observations.tolist() == [7, 7, 8]
    assert frame(obsX=[1], obsy=[2], obsolete=[3], observation_z=[4]).observations.tolist() == [[1, 2, 4]]
    paired = frame(obs_x=[1.5], obs_next_x=[3])
    assert (paired.observations.tolist(), paired.final_observations.tolist()) == ([[1.5]], [[3]])
    assert frame(obs_x=[1], obs_next_gate=[2]).observations.tolist() == [[1, 2]]
    with pytest.raises(tfrl.InputError, match=r"\['action', 'action_delay'\]. Name .* as action_columns"):
        frame(obs=[1], action_delay=[2])


def test_inspect_shows_a_log_without_tensorflow(tmp_path):
    (tmp_path / "log.csv").write_text(LOG.replace("obs_x", "x"))
    code = "import sys; from tfrl.cli import main; main(sys.argv[1:]); assert 'tensorflow' not in sys.modules"
    command = [sys.executable, "-c", code, "inspect", tmp_path / "log.csv", "--observation-columns", "x"]
    assert subprocess.check_output(command, text=True).strip() == DESCRIPTION.replace("obs_x", "x")


def test_train_shows_the_short_form_before_it_starts(tmp_path, capsys):
    (path := tmp_path / "log.csv").write_text(LOG)
    demonstrations.add_arguments(parser := argparse.ArgumentParser())
    options = parser.parse_args(["--one-step"], argparse.Namespace(algorithm="bc", env=str(path)))
    assert demonstrations.read_alone(options, None, {}).returns.tolist() == [1, 2, 4]
    assert capsys.readouterr().out.splitlines() == [
        "Episodes: 3 of length 1, with 3 steps; ending: 3 terminated; return: mean 2.3333, range 1 to 4.",
        "Observations: obs_x; actions: action; rewards: reward; unread: observer_id, action_time, cost, done.",
    ]


def test_the_arrays_of_an_npz_can_be_named(tmp_path):
    np.savez(path := tmp_path / "log.npz", arm=[[1, 2], [3, 4]], grip=[5, 6], push=[0, 1], pay=[7, 8], note=["a"])
    options = {"action_columns": "push", "reward_column": "pay"}
    episodes = tfrl.Episodes.load(path, observation_columns=["grip", "arm"], **options)
    assert (episodes.observations.tolist(), episodes.returns.tolist()) == ([[5, 1, 2], [6, 3, 4]], [15])
    assert episodes.describe().endswith("unread:             note")
    nested = tfrl.Episodes.load(path, observation_columns={"hand": "grip"}, **options)
    assert nested.observations["hand"].tolist() == [5, 6]


@pytest.mark.parametrize("values", [[1001, 1002, 5000], [100, 500, 900], [-20, 0, 20]])
def test_a_few_scattered_numbers_are_as_many_choices(values, tmp_path):
    table = pd.DataFrame({"obs": 0.5, "action": [values[each] for each in (2, 0, 1, 2)]})
    spaces = spaces_of_episodes(log := tfrl.Episodes.load(table))
    assert (repr(spaces.action), spaces.action_words) == ("Discrete(3)", {"action": list(map(str, values))})
    log.save(tmp_path / "log.npz")
    for source in log, table, tmp_path / "log.npz":
        assert as_episodes(source, spaces).actions.tolist() == [2, 0, 1, 2]
    assert as_episodes(tfrl.Episodes([[0.5]], [1]), spaces).actions.tolist() == [1]
    assert log.actions.tolist() == table.action.tolist()
    assert spaces_of_episodes(log, renumber=False).action.structure.high == values[2]


def test_a_table_with_one_observation_joins_the_steps_of_its_policy():
    table = tfrl.Episodes.load(pd.DataFrame({"obs": [15, 25], "action": [0, 1]}))
    played = tfrl.Episodes([[35]], [1], spaces=spaces_of_episodes(table))
    assert tfrl.Episodes.concatenate([table, played]).observations.tolist() == [15, 25, 35]
    assert tfrl.Episodes.concatenate([played, table]).observations.tolist() == [[35], [15], [25]]


def test_whole_numbers_that_seldom_recur_are_amounts():
    assert spaces_of_episodes(tfrl.Episodes(np.zeros(50), 100 * np.arange(50))).action.structure.kind == "Box"


def test_words_need_their_order_for_an_envs_choices(load):
    text, spaces = "obs,action\n0,west\n0,east\n", tfrl.Spaces(Box(0, 1, (1,)), Discrete(2))
    with pytest.raises(tfrl.InputError, match="action_words"):
        as_episodes(load(text), spaces)
    assert as_episodes(load(text, action_words=["west", "east"]), spaces).actions.tolist() == [0, 1]


@pytest.mark.parametrize(
    "words",
    [
        ["2d03db55", "7bc94a2d", "cef3390e"],
        ["18-24", "25-34", "65+"],
        ["3G", "4G", "5G"],
        ["12345678", "1a2b3c4d", "9f"],
    ],
)
def test_words_may_have_digits(load, words):
    episodes = load("obs,action\n" + "".join(f"{words[place]},0\n" for place in (1, 0, 2, 1)))
    assert episodes.observations["obs"].tolist() == [words[place] for place in (1, 0, 2, 1)]


@pytest.mark.parametrize(
    "spelling",
    [
        "{} kg",
        "{}ms",
        "{}psi",
        "{}.5G",
        "{}%",
        "${}",
        "({})",
        "{}-",
        "12:0{}",
        "2025-01-0{}",
        "tensor({})",
        "np.int64({})",
    ],
)
def test_amounts_and_times_are_no_words(load, spelling):
    with pytest.raises(tfrl.InputError, match=r"row 2, column 'obs' .* observation_words"):
        load("obs,action\n" + "".join(f"{spelling.format(number)},0\n" for number in (1, 2, 3)))


@pytest.mark.parametrize("cell", ["", "ERR"])
def test_one_bad_reward_is_named(load, cell):
    with pytest.raises(tfrl.InputError, match="row 3, column 'reward'"):
        load(f"obs,action,reward\n1,0,1\n2,0,{cell}\n3,0,1\n")


def test_an_empty_probability_is_unknown():
    np.testing.assert_equal(frame(obs=[1, 2], propensity_score=[1, None]).log_probs, [0, np.nan])


GRIDS = np.arange(16.0).reshape(4, 2, 2)
TIDY = {
    "obs": GRIDS.reshape(4, 4).tolist(),
    "action": [0, 1, 0, 1],
    "reward": [1, 2, 3.5, 4],
    "terminated": [0, 1, 0, 1],
}


@pytest.mark.parametrize(
    "change",
    [
        {"reward": [[1.0], [2.0], [3.5], [4.0]], "terminated": [[False], [True]] * 2},
        {"obs": GRIDS.tolist()},
        {"picture": [b"\xff\xd8"] * 4, "tags": [[], ["a"], ["a", "b"], None], "info": [{"lives": 3}] * 4},
    ],
    ids=["cells of shape (1,)", "nested lists", "unused columns"],
)
def test_typed_columns_give_the_same_as_a_tidy_file(change, tmp_path):
    table, tidy = pa.table(TIDY | change), tfrl.Episodes.load(pd.DataFrame(TIDY))
    assert (tidy.observations.tolist(), tidy.returns.tolist()) == (TIDY["obs"], [3, 7.5])
    pq.write_table(table, tmp_path / "plain.parquet")
    (typed := table.to_pandas(types_mapper=pd.ArrowDtype)).to_parquet(tmp_path / "typed.parquet")
    for source in table, typed, pd.DataFrame(TIDY | change), tmp_path / "plain.parquet", tmp_path / "typed.parquet":
        assert_equal(tfrl.Episodes.load(source), tidy)


def test_a_column_of_dicts_has_a_column_for_each_entry(tmp_path):
    table = pa.table({"observation": [{"arm": [1, 2], "grip": 3}, {"arm": [4, 5], "grip": 6}], "action": [0, 1]})
    pq.write_table(table, tmp_path / "log.parquet")
    assert tfrl.Episodes.load(tmp_path / "log.parquet").observations.tolist() == [[1, 2, 3], [4, 5, 6]]
    assert tfrl.Episodes.load(table, observation_columns="observation.arm").observations.tolist() == [[1, 2], [4, 5]]


@pytest.mark.parametrize("index", [None, True, [[0, 1]]])
def test_an_index_with_another_axis_is_refused(index):
    with pytest.raises(IndexError, match="must be a number, a slice"):
        frame(obs=[1, 2], done=1)[index]


def test_the_files_of_a_folder_may_differ(tmp_path):
    pd.DataFrame({"obs": [1, 2], "action": 0}).to_parquet(tmp_path / "part-9.parquet")
    pd.DataFrame({"obs": [2.5], "action": 1, "pscore": 0.5, "note": "a"}).to_parquet(tmp_path / "part-10.parquet")
    (tmp_path / "README.md").write_text("Two days of the pump.")
    episodes = tfrl.Episodes.load(tmp_path)
    assert episodes.observations.tolist() == [[1], [2], [2.5]]
    np.testing.assert_equal(np.exp(episodes.log_probs), [np.nan, np.nan, 0.5])
    pd.DataFrame({"obs": [3], "action": 1, "reward": 1}).to_parquet(tmp_path / "part-11.parquet")
    with pytest.raises(tfrl.InputError, match="row 0, column 'reward' is empty"):
        tfrl.Episodes.load(tmp_path)


def test_max_bytes_counts_what_a_list_holds(tmp_path):
    pd.DataFrame({"obs": [np.zeros(1000)] * 10, "action": 0}).to_parquet(tmp_path / "log.parquet")
    with pytest.raises(tfrl.InputError, match=r"takes 80,.* over the limit of 50,000"):
        tfrl.Episodes.load(tmp_path / "log.parquet", max_bytes=50_000)


@pytest.mark.parametrize(("now", "then"), [("obs", "obs2"), ("obs_t", "obs_tp1"), ("obs", "obs_tp1")])
def test_other_names_of_next_observations_are_no_features(now, then):
    seen = np.tile([[0.5, 1], [1.5, 2], [2.5, 3]], (2, 1))
    log = tfrl.Episodes.load(pd.DataFrame({now: list(seen), then: list(seen + 1), "action": 0, "reward": 1.0}))
    assert (log.observations.tolist(), log.lengths.tolist()) == (seen.tolist(), [3, 3])


def test_a_whole_episode_in_each_row_is_refused():
    row = {"obs": [0.5, 1.5, 2.5], "actions": [0, 1, 0], "rewards": [1, 1, 1], "dones": [0, 0, 1]}
    with pytest.raises(tfrl.InputError, match="as if it held a whole episode"):
        tfrl.Episodes.load(pd.DataFrame([row, row]))


def test_columns_in_another_order_are_refused_wherever_their_names_are_known():
    frame = pd.DataFrame({"obs_a": [1.5], "obs_b": [2.5], "action": [0]})
    table, swapped = tfrl.Episodes.load(frame), tfrl.Episodes.load(frame.iloc[:, ::-1])
    plain, served = (tfrl.Episodes([[1.5, 2.5]], [0], spaces=each) for each in (None, spaces_of_episodes(table)))
    renamed = tfrl.Episodes.load(frame.rename(columns={"action": "act"}))
    for parts in [plain, table, swapped], [swapped, served], [swapped, renamed]:
        with pytest.raises(tfrl.InputError, match="in the order"):
            tfrl.Episodes.concatenate(parts)
    with pytest.raises(tfrl.InputError, match="in the order"):
        as_episodes(served, spaces_of_episodes(swapped))
    keyed = [tfrl.Episodes.load(each.assign(obs_a="Oslo")) for each in (frame, frame.iloc[:, ::-1])]
    assert tfrl.Episodes.concatenate(keyed).observations["obs_b"].tolist() == [2.5, 2.5]


def test_the_words_of_observations_count_in_any_part():
    frame, plain = pd.DataFrame({"obs": ["x"], "action": [0]}), tfrl.Episodes([[1, 0]], [0])
    first, second = (tfrl.Episodes.load(frame, observation_words={"obs": [*each]}) for each in ("xy", "yx"))
    assert tfrl.Episodes.concatenate([plain, first]).observation_words == {"obs": ["x", "y"]}
    with pytest.raises(tfrl.InputError, match="have the words"):
        tfrl.Episodes.concatenate([plain, first, second])


def test_a_saved_table_keeps_the_order_of_its_columns(tmp_path):
    frame = pd.DataFrame({"obs_a": [1.5], "obs_b": [2.5], "action": [0]})
    table, path = tfrl.Episodes.load(frame), tmp_path / "swapped.npz"
    tfrl.Episodes.load(frame.iloc[:, ::-1]).save(path)
    assert tfrl.Episodes.concatenate([path, path]).observations.tolist() == [[2.5, 1.5]] * 2
    with pytest.raises(tfrl.InputError, match="in the order"):
        tfrl.Episodes.concatenate([table, path])
    with pytest.raises(tfrl.InputError, match="in the order"):
        as_episodes(path, spaces_of_episodes(table))
