import contextlib

import keras
import pytest
from gymnasium.spaces import Box

from tests.probes import Counter, Pole
from tests.roster import BOX_ONLY, DISCRETE_ONLY, FIRST_OF_A_FAMILY, IMITATORS, SMALL

REWARDED = [name for name in SMALL if name not in IMITATORS]


@contextlib.contextmanager
def probes_for(algorithm):
    """For an agent that needs a Box, the probes' two choices become the numbers from 0 to 1.

    The probes' returns differ widely, so C51 finds its own support here.
    """
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(SMALL, "c51", SMALL["c51"] | {"v_min": None, "v_max": None})
        for probe in (Counter, Pole) if algorithm in BOX_ONLY else ():
            patch.setattr(probe, "action_space", Box(0, 1, ()))
        yield


@pytest.fixture(scope="module", params=REWARDED)
def algorithm(request):
    with probes_for(request.param):
        yield request.param


@pytest.fixture(scope="module", params=[name for name in REWARDED if name not in DISCRETE_ONLY])
def box_algorithm(request):
    return request.param


def pytest_itemcollected(item):
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    name = parameters.get("algorithm", parameters.get("box_algorithm"))
    is_core = item.get_closest_marker("core") and keras.backend.backend() == "tensorflow"
    in_make_test = {"ppo"} if item.get_closest_marker("costly") else FIRST_OF_A_FAMILY
    if name and name not in in_make_test and not is_core:
        item.add_marker(pytest.mark.verify)
