import pytest

from tests.gateway.support import Http, Shop, own_gateway


@pytest.fixture
async def shop(world):
    provider = await world.provider("shop")
    made = Shop(provider)
    await world.serve(provider)
    yield made
    made.release.set()


@pytest.fixture
def http_as(world):
    def make(token, url=None):
        made = Http(url or world.stack.status().addresses["gateway"], token)
        world.cleanup.push_async_callback(made.client.aclose)
        return made

    return make


@pytest.fixture
async def buyer(world):
    return await world.identity("buyer", allow=[world.id("*")])


@pytest.fixture
def http(buyer, http_as):
    return http_as(buyer["token"], buyer["gateway"])


@pytest.fixture(scope="package")
def hasty_url(stack):
    """A second gateway, with little patience and little room."""
    with own_gateway(stack, REACH_MCP_WAIT_MS="700", REACH_GATEWAY_OPEN_REQUESTS="8") as (url, _):
        yield url


@pytest.fixture
def hasty(buyer, http_as, hasty_url):
    return http_as(buyer["token"], hasty_url)
