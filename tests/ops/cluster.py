"""Three RabbitMQ nodes and three MongoDB members on loopback, under the local stack's supervisor."""

import signal

import httpx
from pymongo import MongoClient

from agent_reach.home import write_private
from reach_infra import mongodb, rabbitmq
from reach_infra.plan import Plan
from reach_infra.ports import LOOPBACK
from reach_infra.probes import PortProbe
from reach_infra.processes import ProcessId
from reach_infra.profile import Profile
from reach_infra.stack import Stack
from tests.infra.support import eventually

NUMBERS = (1, 2, 3)


class Cluster(Stack):
    """Its processes are `rabbitmq-1` to `-3` and `mongodb-1` to `-3`. It runs no pools."""

    def __init__(self, home):
        super().__init__(home, pools={})
        self._profile = Profile()
        self._nodes = {}
        self._members = {}

    def _plan(self, cache, claims):
        processes = [*self._rabbitmq(cache, claims), *self._mongodb(cache, claims)]
        return Plan(home=self.home, processes=processes, addresses={}, owner=self._owner)

    def _rabbitmq(self, cache, claims):
        programs, epmd = rabbitmq.locate(cache), claims.claim([])
        peers = {"cluster_formation.peer_discovery_backend": "classic_config"} | {
            f"cluster_formation.classic_config.nodes.{number}": f"rabbitmq-{number}@localhost"
            for number in NUMBERS
        }
        for number in NUMBERS:
            name = f"rabbitmq-{number}"
            ports = {port: epmd if port == "epmd" else claims.claim([]) for port in rabbitmq.PORTS}
            profile = self._profile.model_copy(update={"ports": ports})
            self._nodes[name] = rabbitmq.urls(profile)
            mapper, node = rabbitmq.configure(programs, self.home / name, profile, peers)
            if number == 1:
                yield mapper
            env = node.env | {"RABBITMQ_NODENAME": f"{name}@localhost"}
            yield node.model_copy(update={"name": name, "env": env, "stop_timeout_s": 5})

    def _mongodb(self, cache, claims):
        programs, key = mongodb.locate(cache), self.home / "replica.key"
        write_private(key, self._profile.secret)
        for number in NUMBERS:
            name, port = f"mongodb-{number}", claims.claim([])
            self._members[name] = f"{LOOPBACK}:{port}"
            profile = self._profile.model_copy(update={"ports": {"mongodb": port}})
            member = mongodb.configure(programs, self.home / name, profile)
            command = [*member.command, "--replSet=reach", f"--keyFile={key}", "--oplogSize=200"]
            changes = {"name": name, "command": command, "probe": PortProbe(port=port), "stop_timeout_s": 5}
            yield member.model_copy(update=changes)

    def up(self):
        started = super().up()
        members = [{"_id": number, "host": host} for number, host in enumerate(self._members.values())]
        with MongoClient(members[0]["host"], directConnection=True) as first:
            first.admin.command("replSetInitiate", {"_id": "reach", "members": members})
            eventually(lambda: first.admin.command("hello").get("primary"))
        with MongoClient(self._members[self.primary()], directConnection=True) as primary:
            eventually(lambda: primary.admin.command("hello")["isWritablePrimary"])
            user = {"pwd": self._profile.mongodb_password, "roles": ["root"]}
            primary.admin.command("createUser", mongodb.USER, **user)
        eventually(lambda: len(self.running_nodes()) == len(NUMBERS))
        return started

    def pool_env(self):
        login, hosts = f"{mongodb.USER}:{self._profile.mongodb_password}", ",".join(self._members.values())
        return {
            **{
                variable: ",".join(urls[variable] for urls in self._nodes.values())
                for variable in ("REACH_AMQP_URL", "REACH_MANAGEMENT_URL")
            },
            "REACH_MONGO_URL": f"mongodb://{login}@{hosts}/?replicaSet=reach&authSource=admin",
            "REACH_QUEUE_TYPE": "quorum",
        }

    def primary(self):
        with MongoClient(list(self._members.values()), replicaSet="reach") as client:
            host = client.admin.command("hello")["me"]
        return next(name for name, member in self._members.items() if member == host)

    def management(self, path):
        node = next(name for name in self._nodes if self.status().process(name).ready)
        url, login = (
            self._nodes[node]["REACH_MANAGEMENT_URL"],
            (rabbitmq.USER, self._profile.rabbitmq_password),
        )
        return httpx.get(f"{url}/api/{path}", auth=login, timeout=60, trust_env=False).json()

    def running_nodes(self):
        return [node["name"] for node in self.management("nodes") if node["running"]]

    def leader_of(self, queue):
        return self.management(f"queues/%2F/{queue}")["leader"].partition("@")[0]

    def kill(self, name):
        """With no warning. It stays down until `release`."""
        process = ProcessId.of(self.status().process(name).pid)
        self._layout.hold_file(name).touch()
        process.send(signal.SIGKILL)
        self.hold(name)
