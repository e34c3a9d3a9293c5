import warnings

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete

import tfrl
from tfrl.learners.dataset import Demonstrations

SPACES = tfrl.Spaces(Box(0, 40, (2,)), Discrete(3))
LOG = "Plant 2\nobs_inside,obs_outside,action\n20,40.1,0\n\n21,295,1\n-50,10,2\n"


def warnings_of(function):
    with warnings.catch_warnings(record=True, action="always") as caught:
        function()
    return [str(each.message) for each in caught]


@pytest.mark.parametrize(
    "source",
    [
        lambda path: path,
        tfrl.Episodes.load,
        lambda path: tfrl.Episodes.load(path).split()[0],
        lambda path: tfrl.Episodes.load(path, spaces=SPACES),
        lambda path: tfrl.Episodes.concatenate(tfrl.Episodes.load(path, spaces=SPACES).split()),
    ],
)
def test_a_table_outside_its_box_gets_one_warning_with_row_and_column(source, tmp_path):
    (path := tmp_path / "log.csv").write_text(LOG)
    (message,) = warnings_of(lambda: Demonstrations(source(path), SPACES))
    assert "row 5, column 'obs_outside' is 295, but its space goes from 0 to 40. 2 of 3 steps" in message


def test_observations_in_other_units_are_refused_unless_the_env_gave_them(tmp_path):
    kelvins = np.float32([[20, 293], [21, 295], [50, 294]])
    (table := tmp_path / "log.csv").write_text("obs0,obs1,action\n" + "".join(f"{a},{b},0\n" for a, b in kelvins))
    np.savez(arrays := tmp_path / "log.npz", obs=kelvins, actions=[0] * 3)
    for source in table, tfrl.Episodes.load(table), arrays, tfrl.Episodes(kelvins, [0] * 3):
        with pytest.raises(tfrl.InputError, match=r"is 293, but its space goes from 0 to 40.* Correct the units"):
            Demonstrations(source, SPACES)
    tfrl.Episodes(kelvins, [0] * 3, spaces=SPACES).save(arrays)
    with pytest.warns(UserWarning, match="used as they are"):
        np.testing.assert_array_equal(Demonstrations(arrays, SPACES).observations[0], kelvins)


def test_a_box_of_integers_may_be_exceeded_too(tmp_path):
    (path := tmp_path / "log.csv").write_text("obs,action\n3,0\n12,1\n")
    with pytest.warns(UserWarning, match="row 3, column 'obs' is 12"):
        Demonstrations(path, tfrl.Spaces(Box(0, 9, (1,), "int32"), Discrete(2)))


def test_other_episodes_get_one_with_step_and_element():
    spaces = tfrl.Spaces(Dict(free=Box(-np.inf, np.inf, (1,)), grid=Box(0, 1, (2, 2))), Discrete(2))
    grid = np.zeros((3, 2, 2))
    assert not warnings_of(lambda: Demonstrations(tfrl.Episodes({"free": [1e9] * 3, "grid": grid}, [0] * 3), spaces))
    grid[2, 1, 0] = 7
    episodes = tfrl.Episodes({"free": [0] * 3, "grid": grid}, [0] * 3)
    (message,) = warnings_of(lambda: [Demonstrations(episodes, spaces) for _ in range(2)])
    assert message.startswith("At step 2 of the demonstrations, observation['grid'][1][0] is 7")


def test_words_are_numbered_for_the_agents_spaces(tmp_path):
    (path := tmp_path / "log.csv").write_text("obs0,obs1,action\n1,1,off\n1,1,heat\n")
    order, spaces = ["cool", "off", "heat"], tfrl.Spaces(SPACES.observation, Discrete(3, start=-1))
    data = Demonstrations(tfrl.Episodes.load(path, action_words=order), spaces)
    assert (spaces.action_words, data.actions[0].tolist()) == ({"action": order}, [0, 1])
    with pytest.raises(tfrl.InputError, match=r"2 words for action.* has 3 choices"):
        Demonstrations(tfrl.Episodes.load(path), tfrl.Spaces(spaces.observation, spaces.action))
    spaces.action_words = {"action": ["heat", "cool", "off"]}
    for source in path, tfrl.Episodes.load(path), tfrl.Episodes.load(path, action_words=order):
        assert Demonstrations(source, spaces).actions[0].tolist() == [1, -1]
