import pytest

from tests.roster import SMALL


@pytest.fixture(scope="module", params=SMALL)
def algorithm(request):
    return request.param
