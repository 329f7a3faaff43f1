import pytest

from tests.streams.helpers import ENGINES


@pytest.fixture(params=ENGINES)
def engine(request):
    return ENGINES[request.param]
