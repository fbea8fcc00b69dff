import pytest


@pytest.fixture(params=["fast", "recorded"])
def idempotent(request):
    """Runs a test on each lane."""
    return request.param == "fast"
