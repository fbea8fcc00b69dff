"""Find, configure and describe the stack's RabbitMQ node.

Erlang is run directly. RabbitMQ's shell scripts break on paths with spaces, read system-wide settings,
switch user in some distributions, and would hide the server's real pid.
"""

import base64
import hashlib
import json
import os
import re
import secrets
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from agent_reach.home import write_private
from reach_infra.install import Package, install
from reach_infra.plan import ProcessSpec, Stage
from reach_infra.ports import LOOPBACK
from reach_infra.probes import PortProbe, RabbitProbe
from reach_infra.profile import Profile

USER = "reach.broker"
OLDEST = (4, 2)
PORTS = {"amqp": 5672, "management": 15672, "epmd": None, "distribution": None}
PACKAGE = Package(
    title="RabbitMQ 4.2+",
    folder="rabbitmq-4",
    spec="rabbitmq-server >=4.2,<4.4",
    variables="REACH_AMQP_URL and REACH_MANAGEMENT_URL",
)
QUEUE_SAVE_S = 1.2
"""RabbitMQ saves a new quorum queue's name a second after confirming it. Killed sooner, it leaves a queue
that never elects a leader. So the start that creates the broker's queues waits this out."""
ERLANG_FLAGS = (
    "-noinput -s rabbit boot -boot start_sasl +W w +B i +pc unicode +P 1048576 +t 5000000 "
    "+MBas ageffcbf +MHas ageffcbf +MBlmbcs 512 +MHlmbcs 512 +MMmcs 30 "
    # The cores are shared with the pools: schedulers neither spin nor pin themselves.
    "+sbwt none +sbwtdcpu none +sbwtdio none +stbt u "
    "-syslog logger [] -syslog syslog_error_logger false -kernel prevent_overlapping_partitions false"
)


class Programs(NamedTuple):
    erl: Path
    epmd: Path
    plugins: Path


def locate(cache: Path) -> Programs:
    if found := on_path():
        return found
    prefix = install(PACKAGE, cache)
    return Programs(prefix / "bin/erl", prefix / "bin/epmd", prefix / "lib/rabbitmq/plugins")


def on_path() -> Programs | None:
    server, erl, epmd = (shutil.which(name) for name in ("rabbitmq-server", "erl", "epmd"))
    if not (server and erl and epmd):
        return None
    root = Path(server).resolve().parent.parent
    # The generic archive and conda; Homebrew; Debian and RPM.
    for pattern in ("plugins", "libexec/plugins", "lib/rabbitmq/lib/rabbitmq_server-*/plugins"):
        for plugin in sorted(root.glob(f"{pattern}/rabbitmq_management-*"), reverse=True):
            version = re.match(r"rabbitmq_management-(\d+)\.(\d+)", plugin.name)
            if version and (int(version[1]), int(version[2])) >= OLDEST:
                return Programs(Path(erl).absolute(), Path(epmd).absolute(), plugin.parent)
    return None


def urls(profile: Profile) -> dict[str, str]:
    return {
        "REACH_AMQP_URL": f"amqp://{USER}:{profile.rabbitmq_password}@{LOOPBACK}:{profile.ports['amqp']}/",
        "REACH_MANAGEMENT_URL": f"http://{LOOPBACK}:{profile.ports['management']}",
    }


def configure(
    programs: Programs, folder: Path, profile: Profile, extra: Mapping[str, str]
) -> list[ProcessSpec]:
    """Write the node's files, and say how to run it and its port mapper."""
    ports = profile.ports
    config = {
        "listeners.tcp.default": f"{LOOPBACK}:{ports['amqp']}",
        "management.tcp.ip": LOOPBACK,
        "management.tcp.port": str(ports["management"]),
        "distribution.listener.interface": LOOPBACK,
        # Imported on every boot, in place of `guest`. Relative to REACH_HOME, which may hold any character.
        "definitions.import_backend": "local_filesystem",
        "definitions.local.path": f"{folder.name}/definitions.json",
        "max_message_size": str(16 * 2**20),
        "log.console": "true",
        "log.console.use_colors": "off",
        "log.file": "false",
        **extra,
    }
    write_private(folder / "rabbitmq.conf", "".join(f"{key} = {value}\n" for key, value in config.items()))
    write_private(folder / "definitions.json", json.dumps(_definitions(profile.rabbitmq_password)))
    write_private(folder / "enabled_plugins", "[rabbitmq_management].\n")
    write_private(folder / ".erlang.cookie", profile.erlang_cookie)
    env = _environment(programs, folder, ports)
    return [
        ProcessSpec(
            name="epmd",
            stage=Stage.PORT_MAPPER,
            command=[str(programs.epmd)],
            env=env,
            probe=PortProbe(port=ports["epmd"]),
        ),
        ProcessSpec(
            name="rabbitmq",
            stage=Stage.SERVERS,
            command=[str(programs.erl), *ERLANG_FLAGS.split()],
            env=env,
            probe=RabbitProbe(
                amqp_port=ports["amqp"],
                management_port=ports["management"],
                user=USER,
                password=profile.rabbitmq_password,
            ),
        ),
    ]


def _definitions(password: str) -> dict[str, object]:
    salt = secrets.token_bytes(4)
    user = {
        "name": USER,
        "password_hash": base64.b64encode(salt + hashlib.sha256(salt + password.encode()).digest()).decode(),
        "hashing_algorithm": "rabbit_password_hashing_sha256",
        "tags": ["administrator"],
    }
    rights = {"user": USER, "vhost": "/", "configure": ".*", "write": ".*", "read": ".*"}
    return {"vhosts": [{"name": "/"}], "users": [user], "permissions": [rights]}


def _environment(programs: Programs, folder: Path, ports: Mapping[str, int]) -> dict[str, str]:
    # Nothing is inherited: the user's own RABBITMQ_* and ERL_* variables belong to some other node.
    return {
        "PATH": os.pathsep.join([str(programs.erl.parent), os.defpath, "/usr/sbin", "/sbin"]),
        "HOME": str(folder),
        "LANG": "C.UTF-8",
        # These flags also reach the helper nodes that RabbitMQ starts, which would leave an epmd daemon.
        "ERL_AFLAGS": "+fnu -start_epmd false -kernel inet_dist_use_interface {127,0,0,1}",
        "ERL_CRASH_DUMP_SECONDS": "0",
        "ERL_EPMD_ADDRESS": LOOPBACK,
        "ERL_EPMD_PORT": str(ports["epmd"]),
        "ERL_LIBS": str(programs.plugins),
        "ERL_MAX_ETS_TABLES": "50000",
        "ERL_MAX_PORTS": "65536",
        "RABBITMQ_ADVANCED_CONFIG_FILE": str(folder / "advanced.config"),
        "RABBITMQ_CONF_ENV_FILE": str(folder / "rabbitmq-env.conf"),
        "RABBITMQ_CONFIG_FILE": str(folder / "rabbitmq.conf"),
        "RABBITMQ_CONFIG_FILES": str(folder / "conf.d"),
        "RABBITMQ_DIST_PORT": str(ports["distribution"]),
        "RABBITMQ_ENABLED_PLUGINS_FILE": str(folder / "enabled_plugins"),
        "RABBITMQ_HOME": str(programs.plugins.parent),
        "RABBITMQ_LOG_BASE": str(folder),
        "RABBITMQ_MNESIA_BASE": str(folder / "data"),
        "RABBITMQ_NODENAME": "reach@localhost",
        "RABBITMQ_PLUGINS_DIR": str(programs.plugins),
    }
