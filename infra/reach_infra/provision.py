"""Make a home ready to run: programs, ports, passwords and configuration. The result is a `Plan`."""

from collections.abc import Callable, Mapping
from pathlib import Path

from agent_reach.home import reach_home
from reach_infra import external, mongodb, rabbitmq, services
from reach_infra.layout import Layout
from reach_infra.plan import Plan
from reach_infra.ports import LOOPBACK, PortClaims
from reach_infra.processes import ProcessId
from reach_infra.profile import Profile, write_env
from reach_infra.scraping import give_metrics_ports


def provision(
    layout: Layout,
    *,
    cache: Path,
    claims: PortClaims,
    pools: Mapping[str, int],
    env: Mapping[str, str],
    rabbitmq_config: Mapping[str, str],
    owner: ProcessId | None,
) -> Plan:
    urls = external.given_urls(env)
    own_rabbitmq, own_mongodb = "REACH_AMQP_URL" not in urls, "REACH_MONGO_URL" not in urls
    service_ports = services.default_ports(pools)
    wanted = {
        **(rabbitmq.PORTS if own_rabbitmq else {}),
        **(mongodb.PORTS if own_mongodb else {}),
        **service_ports,
    }

    profile = Profile.load(layout.profile)
    # Further stacks, such as those of tests, leave the well-known ports to the user's own.
    is_main = layout.home == reach_home()
    for name, default in wanted.items():
        profile.ports[name] = claims.claim([profile.ports.get(name), default if is_main else None])

    processes = []
    if own_rabbitmq:
        erlang = rabbitmq.Programs(*_programs(profile, "rabbitmq", lambda: rabbitmq.locate(cache)))
        processes += rabbitmq.configure(erlang, layout.data("rabbitmq"), profile, rabbitmq_config)
        urls |= rabbitmq.urls(profile)
    if own_mongodb:
        mongod = mongodb.Programs(*_programs(profile, "mongodb", lambda: mongodb.locate(cache)))
        processes.append(mongodb.configure(mongod, layout.data("mongodb"), profile))
        urls |= mongodb.urls(profile)
    profile.save(layout.profile)

    write_env(
        layout.broker_env,
        {
            **{variable: urls.get(variable) for variable in external.URL_VARIABLES.values()},
            "REACH_SECRET": env.get("REACH_SECRET") or profile.secret,
            "REACH_DEV_IDENTITY": env.get("REACH_DEV_IDENTITY") or "true",
        },
    )
    pool_env = {**env, "REACH_HOME": str(layout.home), "REACH_CACHE": str(cache)}
    services.prepare(pools, pool_env)
    own = list(services.describe(pools, layout, pool_env, profile.ports))
    give_metrics_ports(own, layout, profile, claims)
    profile.save(layout.profile)
    processes += own

    addresses = {
        name: external.public_address(urls[variable])
        for name, variable in external.URL_VARIABLES.items()
        if variable in urls
    }
    addresses |= {name: f"http://{LOOPBACK}:{profile.ports[name]}" for name in service_ports}
    return Plan(home=layout.home, processes=processes, addresses=addresses, owner=owner)


def _programs(profile: Profile, server: str, locate: Callable[[], tuple[Path, ...]]) -> tuple[Path, ...]:
    known = profile.servers.get(server)
    if not known or not all(path.exists() for path in known):
        known = profile.servers[server] = tuple(locate())
    return known
