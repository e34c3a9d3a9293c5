import keras
import pytest

from tests.roster import DISCRETE_ONLY, FIRST_OF_A_FAMILY, IMITATORS, SMALL

REWARDED = [name for name in SMALL if name not in IMITATORS]


@pytest.fixture(scope="module", params=REWARDED)
def algorithm(request):
    return request.param


@pytest.fixture(scope="module", params=[name for name in REWARDED if name not in DISCRETE_ONLY])
def box_algorithm(request):
    return request.param


def pytest_itemcollected(item):
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    name = parameters.get("algorithm", parameters.get("box_algorithm"))
    is_core = item.get_closest_marker("core") and keras.backend.backend() == "tensorflow"
    if name and name not in FIRST_OF_A_FAMILY and not is_core:
        item.add_marker(pytest.mark.verify)
