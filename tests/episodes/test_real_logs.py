"""Tables as a plant's historian writes them: with times, holes, words and costs, in any container."""

import datetime
import io

import gymnasium as gym
import numpy as np
import pandas as pd
import polars as pl
import pytest

import tfrl
from tfrl.episodes.inferring import spaces_of_episodes

CLEAN = """time,obs_room,obs_sky,action,action_probability,cost
2025-01-30 23:00:00,18.5,rain,heat,0.5,2
2025-01-30 23:30:00,19.5,sun,heat,0.25,3
2025-01-31 00:00:00,20.5,fog,off,1,0
2025-01-31 02:00:00,19.0,sun,heat,0.5,4
2025-01-31 02:30:00,21.0,rain,off,0.5,1
"""
OBSERVATIONS = [(18.5, "rain"), (19.5, "sun"), (20.5, "fog"), (19, "sun"), (21, "rain")]


def rows(episodes):
    return list(zip(episodes.observations["obs_room"], episodes.observations["obs_sky"], strict=True))


def frame():
    return pd.read_csv(io.StringIO(CLEAN), parse_dates=["time"])


def load(source, tmp_path=None, **options):
    if isinstance(source, str):
        (tmp_path / "log.csv").write_text(source, "utf-8")
        source = tmp_path / "log.csv"
    return tfrl.Episodes.load(source, **{"time_column": "time", "action_words": ["off", "heat"]} | options)


def parquet(tmp_path):
    frame().to_parquet(tmp_path / "log.parquet")
    return tmp_path / "log.parquet"


def times_as(spelling, separator=","):
    return frame().to_csv(index=False, date_format=spelling, sep=separator)


@pytest.mark.parametrize(
    "make",
    [
        lambda _: CLEAN,
        lambda _: frame(),
        lambda _: frame().set_index("time"),
        lambda _: frame().astype({"obs_sky": "category", "action": "category"}).convert_dtypes(),
        lambda _: pl.read_csv(CLEAN.encode(), try_parse_dates=True),
        parquet,
        lambda _: frame()[::-1].to_csv(index=False),
        lambda _: frame().sample(frac=1, random_state=0),
        lambda _: times_as("%d.%m.%Y %H:%M", ";"),
        lambda _: times_as("%m/%d/%Y %I:%M %p"),
        lambda _: frame().assign(time=lambda each: each.time.dt.tz_localize("Europe/Oslo")),
        lambda _: frame().assign(time=[0, 1800, 3600, 10800, 12600]),
        lambda _: CLEAN.replace("sun,heat,0.25", " SUN ,Heat,0.25"),
    ],
)
def test_every_form_of_one_log_gives_the_same_episodes(make, tmp_path):
    episodes = load(make(tmp_path), tmp_path)
    assert rows(episodes) == OBSERVATIONS
    assert (episodes.actions.tolist(), episodes.rewards.tolist()) == ([1, 1, 0, 1, 0], [-2, -3, 0, -4, -1])
    assert np.exp(episodes.log_probs) == pytest.approx([0.5, 0.25, 1, 0.5, 0.5])
    assert (episodes.lengths.tolist(), episodes.terminations.any()) == ([3, 2], False)


def test_a_wider_gap_is_allowed_and_machines_that_share_a_table_are_told_apart():
    assert load(frame(), max_gap=7200).lengths.tolist() == [5]
    both = pd.concat([frame().assign(episode="a"), frame().assign(episode="b", cost=9)]).sort_values("time")
    episodes = load(both)
    assert (episodes.lengths.tolist(), episodes.returns.tolist()) == ([3, 2, 3, 2], [-5, -5, -27, -18])


@pytest.mark.parametrize("hole", ["", "NA", "#N/A"])
def test_empty_cells_are_refused_skipped_or_carried_on(hole, tmp_path):
    text = CLEAN.replace("19.5", hole).replace("19.0", hole)
    with pytest.raises(tfrl.InputError, match=r"row 3, column 'obs_room' is .* give empty_cells="):
        load(text, tmp_path)
    with pytest.warns(UserWarning, match=r"of the 5 rows of .* are left out, for these empty cells: {'obs_room': "):
        skipped, carried = (load(text, tmp_path, empty_cells=each) for each in ("skip", "previous"))
    assert (skipped.observations["obs_room"].tolist(), skipped.lengths.tolist()) == ([18.5, 20.5, 21], [1, 1, 1])
    assert (carried.observations["obs_room"].tolist(), carried.lengths.tolist()) == ([18.5, 18.5, 20.5, 21], [3, 1])


@pytest.mark.filterwarnings("ignore:.* rows of the data frame are left out")
def test_an_empty_word_or_cost_costs_only_its_row():
    holed = frame().assign(obs_sky=["rain", "NA", "fog", "sun", "rain"], cost=[2, 3, 0, 4, None])
    assert rows(load(holed, empty_cells="skip")) == OBSERVATIONS[:1] + OBSERVATIONS[2:4]
    assert rows(load(holed, empty_cells="previous"))[1] == (19.5, "rain")


def test_a_cost_is_subtracted_from_a_reward_only_when_it_is_named():
    paid = frame().assign(reward=10)
    assert load(paid).rewards.tolist() == [10] * 5
    assert load(paid, cost_column="cost").rewards.tolist() == [8, 7, 10, 6, 9]


def test_a_column_of_arrays_is_spread():
    episodes = tfrl.Episodes.load(pl.DataFrame({"obs": [[1.0, 2.0], [3.0, 4.0]], "action": [0, 1]}))
    assert episodes.observations.tolist() == [[1, 2], [3, 4]]


def test_words_keep_their_places_in_files_spaces_and_later_logs(tmp_path):
    first, sunny = load(frame(), observation_words={}), frame().assign(obs_sky="sun")
    first.save(tmp_path / "log.npz")
    loaded = tfrl.Episodes.load(tmp_path / "log.npz")
    assert (loaded.observation_words, loaded.log_probs.tolist()) == (first.observation_words, first.log_probs.tolist())
    spaces = tfrl.Spaces.from_json(spaces_of_episodes(loaded).to_json())
    assert load(sunny, spaces=spaces).observations[0].tolist() == [18.5, 0, 0, 1]
    with pytest.raises(tfrl.InputError, match=r"have the words {'obs_sky': \['sun'\]}, but the others have"):
        tfrl.Episodes.concatenate([first, load(sunny, observation_words={})])
    with pytest.raises(tfrl.InputError, match=r"'obs_sky' is 'snow', but must be one of"):
        load(frame().assign(obs_sky="snow"), spaces=spaces)
    coded = tfrl.Spaces(gym.spaces.Box(0, 30, (2,)), gym.spaces.Discrete(2))
    with pytest.raises(tfrl.InputError, match=r"Give their order to tfrl.Episodes.load as observation_words"):
        load(frame(), spaces=coded)
    order = {"obs_sky": ["sun", "fog", "rain"]}
    assert load(frame(), spaces=coded, observation_words=order).observations[:, 1].tolist() == [2, 0, 1, 0, 2]


def test_what_is_in_doubt_is_refused_with_the_cause(tmp_path):
    early = frame().assign(time=lambda each: each.time - datetime.timedelta(days=25))
    (tmp_path / "torn.parquet").write_bytes(parquet(tmp_path).read_bytes()[:-20])
    for source, options, message in [
        (early.to_csv(index=False, date_format="%d/%m/%Y %H:%M"), {}, "whose day may come first or second"),
        (CLEAN.replace("23:30", "23:00"), {}, "rows 2 and 3 have the same 'time'"),
        (CLEAN.replace("2025-01-31 02:00:00", "soon"), {}, "not all of 'time' are times"),
        (frame().assign(p=0), {"probability_column": "p"}, "column 'p' is 0, but must be above 0"),
        (frame(), {"observation_columns": "sensor*"}, r"no columns for observation_columns='sensor\*' in the data"),
        (frame(), {"empty_cells": "drop"}, "must be 'refuse' or 'skip' or 'previous'"),
        (frame().assign(obs_room=np.nan), {"empty_cells": "skip"}, "Every row of the data frame has an empty cell"),
        (tmp_path / "torn.parquet", {}, "is truncated, or is not Parquet"),
    ]:
        with pytest.raises(tfrl.InputError, match=message):
            load(source, tmp_path, **options)


def test_spaces_follow_from_the_steps():
    observations = {"x": np.zeros((3, 2)), "action_mask": np.ones((3, 5), int), "eye": np.zeros((3, 8, 8), "uint8")}
    assert repr(spaces_of_episodes(tfrl.Episodes(observations, [1, 2, 2]))) == repr(
        tfrl.Spaces(
            gym.spaces.Dict(
                [
                    ("x", gym.spaces.Box(-np.inf, np.inf, (2,))),
                    ("action_mask", gym.spaces.MultiBinary(5)),
                    ("eye", gym.spaces.Box(0, 255, (8, 8), "uint8")),
                ]
            ),
            gym.spaces.Discrete(5),
        )
    )
    actions = {"gear": [-1, 0, 2], "price": [10, 5000, 20.5], "valve": [[0.5, 1], [0.25, 3], [0.75, 2]]}
    gear, price, valve = spaces_of_episodes(tfrl.Episodes(np.zeros(3), actions)).action.leaves
    assert (repr(gear), repr(price)) == ("Discrete(4, start=-1)", "Box(10., 5000., (), float32)")
    assert (valve.low.tolist(), valve.high.tolist()) == ([0.25, 1], [0.75, 3])


def test_columns_are_taken_in_the_order_that_the_spaces_have_learned():
    table = pd.DataFrame({"obs_temp": [1, 2], "obs_hum": [3, 4], "action": [0, 1]})
    spaces, swapped = spaces_of_episodes(tfrl.Episodes.load(table)), table[sorted(table.columns)]
    assert tfrl.Episodes.load(swapped, spaces=spaces).observations.tolist() == [[1, 3], [2, 4]]
    with pytest.raises(tfrl.InputError, match="but the others have them in the order"):
        tfrl.Episodes.concatenate([table, swapped])
    assert spaces_of_episodes(tfrl.Episodes.load(table.drop(columns="obs_hum"))).observation.structure.shape == (1,)


def test_a_time_that_begins_again_or_is_irregular_does_not_scramble_the_log():
    times = pd.to_timedelta([0, 1, 2, 0.1, 1.1, 2.1], unit="s")
    table = pd.DataFrame({"time": times, "obs": [1, 2, 3, 11, 12, 13], "action": 0, "done": [0, 0, 1] * 2})
    assert tfrl.Episodes.load(table, time_column="time").observations.tolist() == [1, 2, 3, 11, 12, 13]
    events = pd.DataFrame({"time": np.random.default_rng(0).exponential(size=100).cumsum(), "obs": 0, "action": 0})
    events.loc[60:, "time"] += 1000
    assert tfrl.Episodes.load(events, time_column="time").lengths.tolist() == [60, 40]
    sampled = pd.DataFrame({"time": [step for step in range(100) if step % 5 < 4], "obs": 0, "action": 0})
    with pytest.warns(UserWarning, match="19 of the 80 rows .* are followed by a gap"):
        assert tfrl.Episodes.load(sampled, time_column="time").lengths.tolist() == [4] * 20


def test_partitions_are_read_in_the_order_of_their_numbers_and_a_missing_array_is_a_hole(tmp_path):
    pd.DataFrame({"day": range(12), "obs": range(12), "action": 0}).to_parquet(tmp_path / "log", partition_cols=["day"])
    assert tfrl.Episodes.load(tmp_path / "log").observations.tolist() == list(range(12))
    holed = pl.DataFrame({"obs": [None, [1.0, 2.0], None], "action": [0, 1, 0]})
    with pytest.warns(UserWarning, match="1 of the 3 rows"):
        assert tfrl.Episodes.load(holed, empty_cells="previous").observations.tolist() == [[1, 2]] * 2
    with pytest.raises(tfrl.InputError, match="the data frame is no table"):
        tfrl.Episodes.load(holed["action"])
