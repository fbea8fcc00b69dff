"""RabbitMQ with infra/rabbitmq/tls.conf, and every client on `amqps://`."""

from contextlib import closing

import psutil
import pytest
import trustme
from yarl import URL

from agent_reach.link.amqp import Link, LinkDown
from reach_broker.settings import default_cache
from reach_infra.ports import LOOPBACK, PortClaims
from reach_infra.stack import Stack
from tests.conftest import world_on
from tests.ops.support import ROOT

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def tls_stack(tmp_path_factory):
    folder, authority = tmp_path_factory.mktemp("tls"), trustme.CA()
    issued = authority.issue_cert(LOOPBACK)
    authority.cert_pem.write_to_path(folder / "ca.crt")
    issued.cert_chain_pems[0].write_to_path(folder / "server.crt")
    issued.private_key_pem.write_to_path(folder / "server.key")
    shipped = (ROOT / "infra/rabbitmq/tls.conf").read_text().replace("/etc/rabbitmq/tls", str(folder))
    config = dict(line.split(" = ") for line in shipped.splitlines() if not line.startswith("#"))
    with closing(PortClaims(default_cache() / "ports")) as claims:
        port = claims.claim([])
        config["listeners.ssl.default"] = f"{LOOPBACK}:{port}"
        with Stack(folder / "servers", pools={}, rabbitmq_config=config) as servers:
            settings = servers.settings()
            url = URL(settings.amqp_url).with_scheme("amqps").with_port(port)
            env = {
                "REACH_AMQP_URL": str(url.with_query(cafile=str(folder / "ca.crt"))),
                "REACH_MANAGEMENT_URL": settings.management_url,
                "REACH_MONGO_URL": settings.mongo_url,
            }
            pools = dict.fromkeys(("control", "ack", "execution", "gateway"), 1)
            with Stack(folder / "pools", pools=pools, env=env) as stack:
                stack.plain_port, stack.node = (
                    URL(settings.amqp_url).port,
                    servers.status().process("rabbitmq"),
                )
                yield stack


async def test_pools_providers_and_agents_work_over_tls(tls_stack):
    async with world_on(tls_stack) as world:
        provider = await world.provider()

        @provider.capability()
        async def echo(text: str) -> str:
            """Says it back."""
            return text

        await world.serve(provider)
        agent = await world.agent()
        assert (await agent.call(world.id("echo"), {"text": "sealed"})).data == "sealed"
        sockets = psutil.Process(tls_stack.node.pid).net_connections()
        in_use = {each.laddr.port for each in sockets if each.status == "ESTABLISHED"}
        assert URL(tls_stack.settings().amqp_url).port in in_use
        assert tls_stack.plain_port not in in_use


@pytest.mark.parametrize(
    "spoil",
    [lambda url: url.with_query(None), lambda url: url.with_host("localhost")],
    ids=["issuer", "name"],
)
async def test_a_certificate_that_does_not_check_out_is_refused(tls_stack, spoil):
    async def nothing():
        pass

    link = Link(str(spoil(URL(tls_stack.settings().amqp_url))), "test", nothing)
    with pytest.raises(LinkDown, match="CERTIFICATE_VERIFY_FAILED"):
        await link.open(0.1)
