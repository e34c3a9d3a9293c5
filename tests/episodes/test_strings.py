"""Words and ids in a table, which stay strings."""

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tfrl
from tfrl.episodes.inferring import spaces_of_parts

LOG = "user_id,zip,City name,age,action,reward\n007,10115,Oslo,31,0,1\n12345678901234567890,4000,,45.5,1,0\n"


def load(tmp_path, text=LOG, **options):
    (tmp_path / "log.csv").write_text(text)
    options = {"observation_columns": ["user_id", "zip", "city name", "age"]} | options
    return tfrl.Episodes.load(tmp_path / "log.csv", **options)


def listed(episodes):
    return {key: part.tolist() for key, part in episodes.observations.items()}


def test_columns_keep_their_names_and_ids_their_digits(tmp_path):
    episodes = load(tmp_path)
    wanted = {"user_id": ["007", "12345678901234567890"], "zip": [10115, 4000], "City name": ["Oslo", ""]}
    assert listed(episodes) == wanted | {"age": [31, 45.5]}
    assert "strings (), 2 different, such as '007'" in episodes.describe()
    spaces = spaces_of_parts([episodes])
    assert listed(tfrl.Episodes.load(tmp_path / "log.csv", spaces=spaces)) == listed(episodes)
    assert listed(load(tmp_path, id_columns=["zip", "user_id"]))["zip"] == ["10115", "4000"]
    with pytest.raises(tfrl.InputError, match="id_columns has 'post'"):
        load(tmp_path, id_columns="post")


def test_numbers_named_like_ids_stay_numbers_in_a_log_of_measurements():
    table = pd.DataFrame({"obs_id": [1.0, 2.0], "obs_iq": [0.5, 0.25], "action": 0})
    assert tfrl.Episodes.load(table).observations.tolist() == [[1, 0.5], [2, 0.25]]
    assert tfrl.Episodes.load(table, one_step=True).observations["obs_id"].tolist() == ["1", "2"]
    assert tfrl.Episodes.load(table / 3, one_step=True).observations.shape == (2, 2)


def test_a_mapping_makes_candidates_of_columns_and_of_lists():
    table = pd.DataFrame({"city": "Oslo", "names": [["a", "b", "c"]] * 2, "action": [1, 1], "reward": 1})
    table = table.assign(price_0=1.0, price_1=2.0, price_2=3.0)
    columns = {"city": "city", "items": {"name": "names", "price": "price_*"}}
    episodes = tfrl.Episodes.load(table, observation_columns=columns, one_step=True)
    assert episodes.observations["items"]["name"].tolist() == [["a", "b", "c"]] * 2
    spaces = spaces_of_parts([episodes], "items")
    assert str(spaces.action) == "Discrete(3)"
    again = tfrl.Episodes.load(table, observation_columns=columns, spaces=spaces)
    assert again.observations["items"]["price"].tolist() == [[1, 2, 3]] * 2


def test_an_empty_cell_changes_no_other_id(tmp_path):
    ids = [2**60 + 1, 2**60 + 2]
    table = pa.table({"user_id": [*ids, None], "action": [0, 1, 0]})
    pq.write_table(table, path := tmp_path / "log.parquet")
    options = {"observation_columns": ["user_id"], "one_step": True}
    for source in table, path, table.to_pandas(types_mapper=pd.ArrowDtype):
        assert listed(tfrl.Episodes.load(source, **options)) == {"user_id": [*map(str, ids), ""]}
    assert listed(load(tmp_path, "user_id;action\n7,0;0,5\n;1\n", **options)) == {"user_id": ["7", ""]}


def test_actions_that_have_fractions_only_in_a_later_part_are_amounts():
    parts = [tfrl.Episodes.load(pd.DataFrame({"obs": [0, 1], "action": each})) for each in ([0, 1], [0.5, 2])]
    leaf = spaces_of_parts(parts).action.structure
    assert (leaf.kind, leaf.low, leaf.high) == ("Box", 0, 2)
