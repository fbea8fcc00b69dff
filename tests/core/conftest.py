from typing import Any

import pytest


@pytest.fixture
async def echo(world):
    """The id of a served, idempotent capability that returns its `value`."""
    provider = await world.provider("echo")

    @provider.capability(idempotent=True)
    async def echo(value: Any = None):
        """Return the value."""
        return value

    await world.serve(provider)
    return world.id("echo")
