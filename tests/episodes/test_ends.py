"""Where episodes end and why, which a table and an `.npz` file say by the same rules."""

import numpy as np
import pandas as pd
import pytest

import tfrl

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture(params=["frame", "csv", "npz"])
def read(request, tmp_path):
    """Reads columns from one kind of source. Unless they are given, each step has its number and a reward of 1."""

    def read(columns, **options):
        steps = len(next(iter(columns.values())))
        columns = {"obs": np.arange(steps) + 0.5, "action": np.arange(steps) % 2, "reward": np.ones(steps)} | columns
        if request.param == "npz":
            np.savez(source := tmp_path / "log.npz", **columns)
        elif request.param == "csv":
            pd.DataFrame(columns).to_csv(source := tmp_path / "log.csv", index=False)
        else:
            source = pd.DataFrame(columns)
        return tfrl.Episodes.load(source, **options)

    return read


def places(*lengths):
    return np.concatenate([np.arange(length) for length in lengths])


def labels(*lengths):
    return np.repeat(range(len(lengths)), lengths)


def lasts(*lengths):
    return np.append(places(*lengths)[1:] == 0, True)


def outcome(episodes):
    """Returns each episode's length, and whether it terminated."""
    return episodes.lengths.tolist(), episodes.terminations[episodes.ends].tolist()


TERMINAL = np.isin(range(9), [2, 4])


@pytest.mark.parametrize(
    "columns",
    [
        {"eps_id": list("aaabbcccc"), "terminateds": TERMINAL, "truncateds": np.arange(9) == 8},
        {"is_first": places(3, 2, 4) == 0, "is_last": lasts(3, 2, 4), "is_terminal": TERMINAL},
        {"episode_index": labels(3, 2, 4), "frame_index": places(3, 2, 4), "next.done": TERMINAL},
    ],
    ids=["RLlib", "RLDS", "LeRobot"],
)
def test_other_libraries_names(read, columns):
    assert outcome(read(columns)) == ([3, 2, 4], [1, 1, 0])


@pytest.mark.parametrize(
    ("columns", "terminated"),
    [
        ({"terminals": TERMINAL, "episode_terminals": lasts(3, 2, 4)}, [1, 1, 0]),
        ({"not_done": 1.0 - TERMINAL}, [1, 1, 0]),
        ({"traj_id": labels(3, 2, 4), "is_done": TERMINAL}, [1, 1, 0]),
        ({"terminals": lasts(3, 2, 4), "timeouts": np.isin(range(9), [4, 8])}, [1, 0, 0]),
        ({"terminated": lasts(3, 2, 4), "truncated": np.isin(range(9), [4, 8])}, [1, 1, 1]),
    ],
    ids=["d3rlpy", "TD3", "labels", "terminals at every end", "Gymnasium"],
)
def test_other_ways_to_mark_the_ends(read, columns, terminated):
    assert outcome(read(columns)) == ([3, 2, 4], terminated)


def test_tianshous_names(tmp_path):
    columns = {"obs": [0.5, 1.5], "act": [[1, 2], [3, 4]], "rew": [5, 6], "done": [0, 1], "obs_next": [1.5, 2.5]}
    np.savez(tmp_path / "log.npz", **columns)
    for episodes in map(tfrl.Episodes.load, (tmp_path / "log.npz", pd.DataFrame(columns))):
        assert (episodes.actions.tolist(), episodes.returns.tolist()) == (columns["act"], [11])


@pytest.mark.parametrize("filler", [0, np.nan])
def test_the_last_row_of_an_rlds_episode_is_only_its_final_observation(read, filler):
    is_last = lasts(3, 4)
    flags = {"is_first": places(3, 4) == 0, "is_last": is_last, "is_terminal": np.arange(7) == 2}
    episodes = read(flags | {"action": np.where(is_last, filler, 1), "reward": np.where(is_last, filler, -1)})
    assert (outcome(episodes), episodes.returns.tolist()) == (([2, 3], [1, 0]), [-2, -3])
    assert (episodes.actions.tolist(), episodes.final_observations.ravel().tolist()) == ([1] * 5, [2.5, 6.5])


def test_done_on_the_first_row_of_the_next_episode_is_refused(read):
    with pytest.raises(tfrl.InputError, match="'dones' is up on the first row of each episode"):
        read({"dones": np.roll(TERMINAL, 1), "episode": labels(3, 2, 4)})


def test_the_steps_of_several_envs_must_be_together(read):
    with pytest.raises(tfrl.InputError, match=r"the steps of each 'env_id' are not together.* Sort the rows by it"):
        read({"env_id": [0, 1, 0, 1], "done": [0, 0, 1, 1]})
    assert outcome(read({"env_id": labels(5, 4), "done": np.arange(9) == 2})) == ([3, 2, 4], [1, 0, 0])
    assert outcome(read({"env_id": ["Pong"] * 9, "done": TERMINAL})) == ([3, 2, 4], [1, 1, 0])


@pytest.mark.parametrize(
    "numbers",
    [{"timestep": [0.02] * 9}, {"timestep": [1] * 9}, {"step": np.arange(9) % 4}],
    ids=["seconds", "always 1", "of a rollout"],
)
def test_a_step_that_counts_something_else_is_left_unread(read, numbers):
    episodes = read({"done": TERMINAL, **numbers})
    assert outcome(episodes) == ([3, 2, 4], [1, 1, 0])
    assert episodes.describe(short=True).endswith(f"unread: {next(iter(numbers))}.")


def test_step_numbers_show_missing_rows_and_a_wrong_order(read):
    assert read({"step": range(9), "timestep": places(3, 2, 4)}).lengths.tolist() == [3, 2, 4]
    whole = {"episode": labels(20, 20, 7, 20), "step": places(20, 20, 7, 20)}
    holed = read({name: np.delete(values, [0, 1, 2, 25]) for name, values in whole.items()})
    assert outcome(holed) == ([17, 5, 14, 7, 20], [0, 0, 0, 1, 0])
    with pytest.raises(tfrl.InputError, match="the rows are not in the order of 'step'"):
        read({name: values[::-1] for name, values in whole.items()})


def test_a_round_length_that_may_be_no_time_limit_is_refused(read):
    game, by_chance = lasts(10, 10, 10), lasts(12, 30, 26, 30, 25)
    for columns in {"done": game, "reward": 1.0 * game}, {"done": by_chance}:
        with pytest.raises(tfrl.InputError, match="if they terminated, termination_column='done'"):
            read(columns)
        assert all(outcome(read(columns, termination_column="done"))[1])
    assert not read({"episode": labels(12, 30, 26, 30, 25)}).terminations.any()


def test_a_probability_and_its_logarithm_are_compared(read):
    assert read({"action_prob": [0.33], "action_logp": np.log([1 / 3])}).log_probs == pytest.approx(np.log([0.33]))
    with pytest.raises(tfrl.InputError, match="both 'action_prob' and 'action_logp', and they differ"):
        read({"action_prob": [0.33], "action_logp": [-3]})


def test_noise_in_the_next_observations_is_no_reset_but_shuffled_rows_are(read):
    random = np.random.default_rng(0)
    seen, after = random.normal(size=(2, 40))
    after[:19], after[20:-1] = seen[1:20], seen[21:]
    assert read({"obs": seen, "next_obs": after + random.normal(0, 0.01, 40)}).lengths.tolist() == [20, 20]
    assert read({"obs": seen[::-1], "next_obs": after[::-1]}).lengths.tolist() == [1] * 40


def test_some_next_observations_are_enough_to_show_the_resets():
    seen = places(4, 4) + 0.5
    table = pd.DataFrame({"state_x": seen, "new_state_x": seen + 1, "action": 0})
    for others in {}, {"state_y": 1}, {"state_sky": "sun", "new_state_sky": "fog"}:
        episodes = tfrl.Episodes.load(table.assign(**others), observation_columns="state*")
        assert (episodes.lengths.tolist(), episodes.final_observations is None) == ([4, 4], bool(others))
    gates = pd.DataFrame({"obs_x": seen, "obs_gate": 1, "next_gate": 2, "action": 0})
    assert tfrl.Episodes.load(gates).lengths.tolist() == [8]


def test_actions_that_led_to_their_rows_are_refused():
    is_first = places(2, 3) == 0
    table = pd.DataFrame({"obs": 0.5, "action": list(np.outer(~is_first, [0, 1])), "is_first": is_first})
    with pytest.raises(tfrl.InputError, match="the action and the reward that led to its observation"):
        tfrl.Episodes.load(table)


def test_a_termination_at_the_time_limit_stays_one(read):
    columns = {"episode": labels(6, 6, 3), "terminated": np.isin(range(15), [5, 14])}
    assert outcome(read(columns, time_limit=6)) == ([6, 6, 3], [1, 0, 1])


def test_next_observations_show_the_resets(read):
    seen = places(4, 4, 4) + 0.5
    episodes = read({"obs": seen, "next_obs": np.float32(seen + 1), "terminals": np.zeros(12)})
    assert (outcome(episodes), episodes.final_observations.ravel().tolist()) == (([4, 4, 4], [0, 0, 0]), [4.5] * 3)
    rounded = np.random.default_rng(0).normal(size=13)
    assert read({"obs": rounded[:-1], "next_obs": rounded[1:].round(3)}).lengths.tolist() == [12]


def test_a_step_number_that_starts_again_shows_them_too(read):
    assert read({"step": places(3, 2, 4) + 1}).lengths.tolist() == [3, 2, 4]
    assert read({"step": places(1, 1, 1, 1, 3), "done": lasts(1, 1, 1, 1, 3)}).lengths.tolist() == [1, 1, 1, 1, 3]
    assert read({"step": places(1, 1, 2, 1, 1)}).lengths.tolist() == [1, 1, 2, 1, 1]
    assert read({"step": [0, 5, 0, 2]}).lengths.tolist() == [4]


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"is_first": [1, 0, 1, 0], "is_last": [1, 0, 0, 1]}, "both 'is_first' and 'is_last', and they differ"),
        ({"is_first": [1, 0, 1, 0], "done": [0, 0, 1, 0]}, "'done' ends an episode at row .*'is_first' does not"),
        ({"is_last": [0, 1, 0, 1], "episode": [1, 2, 2, 2]}, "'episode' ends an episode at row .*'is_last' does not"),
        ({"done": [0, 0, 0, 1], "terminated": [0, 1, 0, 0]}, "'terminated' ends an episode at row .*'done' does not"),
        ({"episode": [1, 1, 1, 1], "next_obs": [1.5, 7, 3.5, 4.5]}, "next observation of row . is not that of"),
        ({"reward": [1, 1, 1, 1], "episode": [1, 2, 1, 2]}, "returns to an episode that had ended"),
    ],
)
def test_two_columns_that_disagree_are_refused_until_one_is_ignored(read, columns, message):
    with pytest.raises(tfrl.InputError, match=f"{message}.* ignored_columns"):
        read(columns)
    assert len(read(columns, ignored_columns=list(columns)[1])) == 4


def test_labels_may_start_again_where_flags_confirm_the_ends(read):
    assert read({"episode": [0, 0, 1, 0, 0], "terminated": lasts(2, 1, 2)}).lengths.tolist() == [2, 1, 2]


def test_a_terminal_beside_done_may_be_the_time_limit(read):
    columns = {"done": [0, 1, 0, 0, 1], "terminal": [0, 0, 0, 0, 1]}
    with pytest.raises(tfrl.InputError, match="Give 'terminal' as truncation_column or as termination_column"):
        read(columns)
    assert outcome(read(columns, truncation_column="terminal")) == ([2, 3], [1, 0])
    assert outcome(read(columns, termination_column="terminal")) == ([2, 3], [0, 1])
    assert outcome(read(columns | {"terminal": [0, 1, 0, 0, 0]})) == ([2, 3], [1, 0])


@pytest.mark.parametrize("flag", ["terminals", "dones"])
@pytest.mark.parametrize(
    "bounds", [{"timeouts": lasts(*[20] * 10)}, {"episode": labels(*[20] * 10)}], ids=["timeouts", "labels"]
)
def test_a_flag_that_stays_up_ends_its_episode_once(read, flag, bounds):
    there = np.concatenate([np.arange(20) >= start for start in [12, 99] * 5])
    episodes = read({flag: there, "reward": 1.0 * there, **bounds})
    assert (outcome(episodes), episodes.returns.tolist()) == (([13, 20] * 5, [1, 0] * 5), [1, 0] * 5)
    assert episodes.observations.ravel()[12:14].tolist() == [12.5, 20.5]
    there[15] = False
    with pytest.raises(tfrl.InputError, match="and the next both end the same episode"):
        read({flag: there, **bounds})


def test_flags_in_a_row_with_nothing_to_check_them_by(read):
    assert outcome(read({"done": lasts(1, 2, 1, 1, 3, 1)})) == ([1, 2, 1, 1, 3, 1], [1] * 6)
    stuck = {"done": lasts(13, 1, 1, 1, 9, 1, 1)}
    with pytest.raises(tfrl.InputError, match=r"'done' stays up for many rows.* termination_column"):
        read(stuck)
    assert len(read(stuck, termination_column="done").lengths) == 7


def test_done_at_a_common_length_is_the_time_limit(read):
    assert outcome(read({"dones": lasts(200, 200, 200)})) == ([200] * 3, [0, 0, 0])
    assert outcome(read({"dones": lasts(200, 57, 200)})) == ([200, 57, 200], [0, 1, 0])
    assert outcome(read({"dones": lasts(9, 10, 9, 10, 8)}))[1] == [1] * 5
    odd = {"dones": lasts(48, 7, 48, 48)}
    with pytest.raises(tfrl.InputError, match=r"give time_limit=48, and .* termination_column='dones'"):
        read(odd)
    assert outcome(read(odd, time_limit=48))[1] == [0, 1, 0, 0]
    assert outcome(read(odd, termination_column="dones"))[1] == [1] * 4
    with pytest.raises(tfrl.InputError, match=r"time_limit is 40, but .* an episode of 48 steps"):
        read(odd, time_limit=40)


def test_labels_alone_terminate_below_a_time_limit_and_are_otherwise_unmarked(read, tmp_path):
    limited = read({"episode_id": labels(3, 10, 5, 10, 4, 10)})
    assert (outcome(limited)[1], limited.returns.mean(), limited.unmarked_ends) == ([1, 0] * 3, 7, None)
    assert outcome(read({"episode_id": labels(3, 10, 10)}, time_limit=0))[1] == [0, 0, 0]
    assert outcome(read({"episode_id": labels(10, 10, 4)}))[1] == [0, 0, 0]
    read({"episode_id": labels(3, 7, 5)}).save(tmp_path / "saved.npz")
    open_ended = tfrl.Episodes.load(tmp_path / "saved.npz")
    assert outcome(open_ended) == ([3, 7, 5], [0, 0, 0])
    joined = tfrl.Episodes.concatenate([open_ended[[2, 0]], limited[1]])
    assert np.flatnonzero(joined.unmarked_ends).tolist() == [4, 7]


def test_with_one_step_no_end_is_read(read):
    assert outcome(read({"episode": [1, 2, 1], "terminal": [1, 1, 1]}, one_step=True)) == ([1, 1, 1], [1, 1, 1])
    with pytest.raises(tfrl.InputError, match="Leave out episode_column"):
        read({"user": [1, 2, 1]}, one_step=True, episode_column="user")


@pytest.mark.parametrize("lengths", [{"episode_lengths": [3, 2, 4]}, {"episode_ends": [3, 5, 9]}], ids=str)
def test_an_npz_may_give_lengths_which_must_fit(lengths, tmp_path):
    def read(steps=9, **others):
        np.savez(tmp_path / "log.npz", obs=np.arange(steps), acts=np.zeros(steps), **lengths, **others)
        return tfrl.Episodes.load(tmp_path / "log.npz")

    assert outcome(read(terminals=TERMINAL)) == ([3, 2, 4], [1, 1, 0])
    with pytest.raises(tfrl.InputError, match="'terminals' ends an episode at row 3"):
        read(terminals=np.arange(9) == 3)
    with pytest.raises(tfrl.InputError, match="must rise to the 10 actions"):
        read(10)


def test_next_observations_of_another_shape_are_refused_until_they_are_ignored(tmp_path):
    np.savez(path := tmp_path / "log.npz", obs=[1, 2, 3], acts=[0, 0, 0], next_states=np.ones((3, 5)))
    with pytest.raises(tfrl.InputError, match=r"shape \[3\], but the next ones \[3, 5\].* ignored_columns"):
        tfrl.Episodes.load(path)
    assert tfrl.Episodes.load(path, ignored_columns="next*").lengths.tolist() == [3]


def test_a_last_row_without_an_action_is_the_final_observation(load):
    text = "episode,obs,action,reward,is_terminal\n1,.5,0,-1,\n1,1.5,1,0,\n1,9.5,,,1\n2,2.5,1,-1,\n2,8.5,,,0\n"
    episodes = load(text.replace(",\n", ",0\n"))
    assert (outcome(episodes), episodes.returns.tolist()) == (([2, 1], [1, 0]), [-1, -1])
    assert (episodes.actions.tolist(), episodes.final_observations.tolist()) == ([0, 1, 1], [[9.5], [8.5]])
    with pytest.raises(tfrl.InputError, match="row 4, column 'action' is empty"):
        load(text.replace("8.5,,", "8.5,0,0"))
