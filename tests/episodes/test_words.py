"""Actions that a table gives as words."""

import itertools

import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete

import tfrl
from tfrl.episodes.episodes import as_episodes
from tfrl.replay.buffer import Replay

pytestmark = pytest.mark.filterwarnings("error")
ORDER = ["heat", "off", "cool"]


def log(*actions):
    return "obs,action\n" + "".join(f"0.5,{action}\n" for action in actions)


def spaces(action):
    return tfrl.Spaces(Box(0, 1, (1,)), action)


def said(episodes, start=0):
    return [episodes.action_words["action"][number - start] for number in episodes.actions]


def test_the_numbers_do_not_depend_on_the_order_of_rows(load):
    for rows in itertools.permutations([*ORDER, " HEAT"]):
        episodes = load(log(*rows))
        assert episodes.action_words == {"action": ["cool", "heat", "off"]}
        assert said(episodes) == [word.strip().lower() for word in rows]
    flags = load(log("yes", "no"))
    assert (flags.actions.tolist(), flags.action_words) == ([1, 0], None)


@pytest.mark.parametrize("offers", [["$5 off", "10% Off", "2.5% off", "None"], ["3 months free", "gift", "nothing"]])
def test_an_offer_may_start_with_an_amount(load, offers):
    assert said(load(log(*offers))) == offers


def test_the_order_can_be_given(load):
    episodes = load(log("cool", "Heat"), action_words=ORDER, spaces=spaces(Discrete(3, start=-1)))
    assert (episodes.actions.tolist(), episodes.action_words) == ([1, -1], {"action": ORDER})
    assert load(log("R", 1, 2, "N"), action_words=["R", "N", "1", "2"]).actions.tolist() == [0, 2, 3, 1]
    assert said(load(log(2, 0), action_words=ORDER)) == ["cool", "heat"]


def test_the_order_of_a_spaces_choices_is_never_guessed(load, tmp_path):
    three, message = spaces(Discrete(3, start=1)), "nothing says which choice.* action_words"
    with pytest.raises(tfrl.InputError, match=message):
        load(log(*ORDER), spaces=three)
    load(log(*ORDER)).save(path := tmp_path / "log.npz")
    with pytest.raises(tfrl.InputError, match=message):
        tfrl.Episodes.load(path, spaces=three)
    with pytest.raises(tfrl.InputError, match=message):
        as_episodes(tfrl.Episodes.load(path), three)
    assert tfrl.Episodes.load(path, spaces=three, action_words=ORDER).actions.tolist() == [1, 2, 3]


def test_words_survive_saving_splitting_and_joining(load, tmp_path):
    first, second = load(log("heat", "off")), load(log("Off", "cool"))
    joined = tfrl.Episodes.concatenate([first, second])
    assert (said(joined), joined.actions.tolist()) == (["heat", "off", "off", "cool"], [1, 2, 2, 0])
    joined.save(tmp_path / "log.npz")
    assert list(map(said, tfrl.Episodes.load(tmp_path / "log.npz").split())) == [["heat", "off"], ["off", "cool"]]
    ordered = load(log("cool"), action_words=ORDER, spaces=spaces(Discrete(3, start=5)))
    second = load(log("Off", "cool"), action_words=["cool", "off", "heat"], spaces=spaces(Discrete(3)))
    assert tfrl.Episodes.concatenate([ordered, second]).actions.tolist() == [7, 6, 7]
    with pytest.raises(tfrl.InputError, match="others have numbers"):
        tfrl.Episodes.concatenate([first, load(log(0, 1))])


def test_each_part_of_a_nested_action_has_its_own_words(load):
    action = Dict({"Mode": Discrete(2), "power": Box(0, 9, (1,)), "fans": MultiDiscrete([2, 2])})
    words = {"action_mode": ["heat", "cool"], "action_fans": ["low", "high"]}
    columns = {"Mode": "mode", "power": "power", "fans": "fan*"}
    text = "obs,mode,power,fan1,fan2\n0,cool,2.5,high,low\n"
    episodes = load(text, spaces=spaces(action), action_columns=columns, action_words=words)
    assert {key: part.tolist() for key, part in episodes.actions.items()} == {
        "Mode": [1],
        "power": [[2.5]],
        "fans": [[1, 0]],
    }
    assert episodes.action_words == words
    assert load(text, action_columns=columns).action_words == {"action_mode": ["cool"], "action_fans": ["high", "low"]}


def test_a_word_in_another_encoding_is_refused(load):
    with pytest.raises(tfrl.InputError, match="Save it as CSV UTF-8"):
        load(log("zä", "ZÄ"), "cp1252")


@pytest.mark.parametrize(
    ("actions", "options", "message"),
    [
        (ORDER[:2], {"spaces": spaces(Discrete(3))}, r"2 words for action, \['heat', 'off'\].* has 3 choices"),
        ([*ORDER, "haet"], {"spaces": spaces(Discrete(3))}, "4 words .* Correct any misspelt word"),
        (ORDER, {"action_words": ORDER[:2]}, "row 4, column 'action' is 'cool', but must be one of"),
        ([*ORDER, "#N/A"], {}, "row 5, column 'action' is '#N/A', but must be filled in"),
        ([*ORDER, 1], {}, "row 5, column 'action' is '1', but must be one of"),
        ([*ORDER, ""], {}, "row 5, column 'action' is empty, but must be filled in"),
        (["[0.1 0.2]", "[0.3 0.4]"], {}, "row 2, column 'action' .* action_words"),
        (ORDER, {"spaces": spaces(Box(0, 1, (1,)))}, "row 2, column 'action' is 'heat'.* action_words"),
        (ORDER, {"action_words": ["on", "ON"]}, "needs a list of different words"),
        (ORDER, {"action_words": {"mode": ORDER}}, r"must map some of the action's parts, \['action'\]"),
        ([0, 3], {"action_words": ORDER}, "holds 3"),
    ],
)
def test_what_leaves_the_numbers_in_doubt_is_refused(load, actions, options, message):
    with pytest.raises(tfrl.InputError, match=message):
        load(log(*actions), **options)


def test_a_table_of_prices_joins_the_log_of_a_policy_that_has_them_as_words(load):
    prices = ["5", "10", "20"]
    table, served = load(log(20, 5, 10)), load(log(10, 20), action_words=prices, spaces=spaces(Discrete(3, start=1)))
    whole = tfrl.Episodes.concatenate([table, served])
    assert (whole.actions.tolist(), whole.action_words) == ([3, 1, 2, 2, 3], {"action": prices})
    assert tfrl.Episodes.concatenate([served, table]).actions.tolist() == [2, 3, 3, 1, 2]


def worded(order, start=0):
    found = spaces(Discrete(3, start=start))
    found.action_words = {"action": order}
    return found


def test_choices_that_start_at_one_keep_their_words(load):
    known, plain = worded(ORDER, 1), tfrl.Episodes([[0.5]] * 3, [1, 2, 3])
    assert said(as_episodes(as_episodes(plain, known), known).part(0, 3), 1) == ORDER
    served = load(log("cool"), spaces=known)
    assert said(tfrl.Episodes.concatenate([plain.part(0, 2), served]), 1) == ORDER
    recorded = tfrl.Episodes([[0.5]], [1], spaces=spaces(Discrete(3, start=1)))
    assert said(tfrl.Episodes.concatenate([load(log("off"), action_words=ORDER), recorded]), 1) == ["off", "heat"]


def test_the_steps_of_a_buffer_keep_their_words():
    replay = Replay(worded(ORDER), 4)
    replay.add(tfrl.Episodes([[0.5]] * 2, [0, 1], [0, 0], [0, 1]))
    assert as_episodes(replay.to_episodes(), worded(ORDER[::-1])).actions.tolist() == [2, 1]


def test_choices_are_not_numbered_anew_under_their_mask():
    masked = tfrl.Spaces(Dict(x=Box(0, 1, (1,)), action_mask=MultiBinary(3)), Discrete(3))
    seen = {"x": [[0.5]], "action_mask": [[1, 1, 0]]}
    first, second = (tfrl.Episodes(seen, [1], spaces=masked, action_words=each) for each in (ORDER, ORDER[::-1]))
    assert said(tfrl.Episodes.concatenate([first, first])) == ["off", "off"]
    with pytest.raises(tfrl.InputError, match="mask has the order"):
        tfrl.Episodes.concatenate([first, second])
