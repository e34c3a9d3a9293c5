"""CSV and TSV logs, as spreadsheets and loggers write them."""

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, Tuple

import tfrl
from tests.episodes.test_episodes import assert_equal

CLEAN = """episode,obs0,obs1,action,terminated
1,0.5,-1.25,0,0
1,2.5,1e-3,1,1
2,3,4.75,1,0
3,5,6,0,0
"""
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")
SPACES = tfrl.Spaces(Box(-9, 9, (2,)), Discrete(2))


def lines(change):
    return "".join(f"{change(number, line)}\n" for number, line in enumerate(CLEAN.splitlines()))


def test_a_clean_log(load):
    episodes = load(CLEAN)
    assert episodes.observations.tolist() == [[0.5, -1.25], [2.5, 0.001], [3, 4.75], [5, 6]]
    assert (episodes.actions.tolist(), episodes.rewards) == ([0, 1, 1, 0], None)
    assert (episodes.terminations.tolist(), episodes.truncations.tolist()) == ([0, 1, 0, 0], [0, 0, 1, 1])
    assert load(CLEAN, spaces=SPACES).observations.dtype == "float32"


VARIANTS = {
    "semicolons and decimal commas": SEMICOLONS,
    "semicolons and points": CLEAN.replace(",", ";"),
    "tabs and decimal commas": SEMICOLONS.replace(";", "\t"),
    "quoted decimal commas": "".join(f'"{line}"\n' for line in SEMICOLONS.replace(";", '","').splitlines()),
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "CR and no last newline": CLEAN.replace("\n", "\r").strip(),
    "letter case and spaces": CLEAN.upper().replace(",", " , ").replace("OBS", "Obs "),
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n,,,,\n  \n , ,\t,,\n"),
    "a title": 'sep=,\nObservations, actions\n"Run 3, 2 May",,,\n\n' + CLEAN,
    "a block of facts": "obs_dim,action_dim\n2,1\n" + CLEAN,
    "NumPy's comment": "# " + CLEAN,
    "a huge cell": lines(lambda row, line: f"{line},{'x' * (200_000 if row else 1)}"),
    "extra columns": lines(lambda row, line: f'12:0{row},{line},"a, b\nc",' if row else f"time,{line},note,"),
    "a separator at the end of rows": lines(lambda row, line: line + "," * bool(row)),
    "other order": lines(lambda row, line: ",".join(reversed(line.split(",")))),
    "words": lines(lambda row, line: f"Run {line[:-1]}{[' no', 'TRUE'][int(line[-1])]}" if row else line),
    "done": CLEAN.replace("terminated", "Done"),
    "done, also where truncated": lines(
        lambda row, line: f"{line[:-1]}{int(row > 1)},{int(row > 2)}" if row else f"{line[:-10]}done,truncated"
    ),
    "whole floats": lines(lambda row, line: line + ".0" * bool(row)),
}


@pytest.mark.parametrize("name", VARIANTS)
def test_an_untidy_log_gives_the_same_episodes(load, name):
    assert_equal(load(VARIANTS[name]), load(CLEAN))


def test_other_bytes_outside_the_wanted_columns_do_no_harm(load):
    assert_equal(load("Essai n° 3\n" + SEMICOLONS, "cp1252"), load(CLEAN))


def test_rows_are_counted_as_a_spreadsheet_does(load):
    assert_equal(load(VARIANTS["blank rows"]), load(CLEAN))
    with pytest.raises(tfrl.InputError, match="row 6, column 'obs1' is 'six'"):
        load("Title\n" + CLEAN.replace("5,6", "5,six"))


def test_nested_spaces_take_a_mapping(load):
    both = tfrl.Spaces(Dict(grid=Box(0, 99, (2, 2), int), lamp=MultiBinary(1)), Tuple([Discrete(3), Box(-1, 1, (1,))]))
    text = "q[10],q[2],q[1],q[3],lamp,gear,steer,pay,over\n10,2,1,3,true,2,0,7.5,1\n"
    columns = {"observation_columns": {"grid": "q[*]", "lamp": "lamp"}, "action_columns": ("gear", "steer")}
    episodes = load(text, spaces=both, **columns, reward_column="Pay", truncation_column="over")
    assert (episodes.observations["grid"].tolist(), episodes.observations["lamp"].tolist()) == (
        [[[1, 2], [3, 10]]],
        [[1]],
    )
    assert [(part.shape, part.dtype) for part in episodes.actions] == [((1,), "int64"), ((1, 1), "float32")]
    assert (episodes.returns.tolist(), episodes.truncations.tolist()) == ([7.5], [True])
    with pytest.raises(tfrl.InputError, match=r"has the parts \['grid', 'lamp'\]. Give tfrl.Episodes.load a mapping"):
        load(text, spaces=both)


def test_three_digits_after_every_mark_may_be_thousands(load):
    text = "obs;action\n1,250;0\n12,500;1\n"
    with pytest.raises(tfrl.InputError, match=r"'1,250' in row 2.* give decimal=','"):
        load(text)
    np.testing.assert_array_equal(load(text, decimal=",").observations, [[1.25], [12.5]])


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (CLEAN.replace("2.5,", ","), {}, "row 3, column 'obs0' is empty"),
        (CLEAN.replace("4.75", "NaN"), {}, "row 4, column 'obs1' is 'NaN'"),
        (CLEAN.replace("4.75", "inf"), {}, "row 4, column 'obs1' is 'inf'"),
        (CLEAN.replace("\n2,", "\n,"), {}, "row 4, column 'episode' is empty"),
        (CLEAN + "4,1", {}, "row 6, column 'obs1' is empty"),
        (CLEAN + CLEAN, {}, "row 6, column 'obs0' is 'obs0'"),
        (SEMICOLONS.replace("4,75", "4.75"), {}, "row 4, column 'obs1' is '4.75'.* with ','"),
        (CLEAN.replace(".", ","), {}, "does not have the header's 5 cells in every row"),
        (CLEAN.replace("4.75", "4,75"), {}, "row 4 has more"),
        (CLEAN.replace("1,1\n", "1,2\n"), {}, "row 3, column 'terminated' is 2, but must be true or false"),
        (CLEAN.replace("\n3,", "\n1,"), {}, "row 5 returns to an episode that had ended"),
        (CLEAN.replace("obs1", "OBS0"), {}, "'obs0' is in the header twice"),
        (CLEAN.replace("obs", "state"), {}, r"no header with columns for observation_columns='obs\*'. Row 1 has"),
        (CLEAN, {"termination_column": "done"}, "termination_column is 'done', but must match exactly one"),
        (CLEAN, {"observation_columns": "obs0", "spaces": SPACES}, r"matches 1 columns .* takes 2"),
        (
            CLEAN.replace("75,1", "75,2"),
            {"spaces": SPACES},
            r"row 4, column 'action' is 2, but must be in Discrete\(2\)",
        ),
        (CLEAN, {"max_bytes": 10}, "over the limit of 10"),
        (CLEAN.splitlines()[0], {}, "no rows below its header"),
        (CLEAN, {"encoding": "utf-16"}, "must be UTF-8"),
        ("", {}, "It is empty"),
        (CLEAN.replace("4.75", "yes"), {}, "row 4, column 'obs1' is 'yes'"),
        (CLEAN.replace("0,0\n1", "0,1\n1"), {}, "row 2 and the next both end the same episode"),
        (CLEAN.replace("episode", '"epi\nsode"'), {}, "line break or an open quote in its header"),
        ('obs,action,note\n1,0,"5 inch\n2,0,\n3,0,"7 inch\n', {}, "a quote in row 2 runs on"),
    ],
    ids=range(24),
)
def test_what_cannot_be_read_is_named(load, text, options, message):
    with pytest.raises(tfrl.InputError, match=message):
        load(text, **options)
