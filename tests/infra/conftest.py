import pytest

from reach_infra.external import URL_VARIABLES
from reach_infra.stack import Stack

STAND_IN = """
import os, pathlib, signal, subprocess, sys

home, ready = pathlib.Path(os.environ["REACH_HOME"]), pathlib.Path(os.environ["REACH_READY_FILE"])
if (home / f"{ready.stem}.broken").exists():
    sys.exit("the flux capacitor is missing")

def drain(*_):
    print("drained")
    sys.exit()

signal.signal(signal.SIGTERM, drain)
subprocess.Popen(["sleep", "300"])
print("serving", sys.argv[1], os.environ.get("REACH_LOG_LEVEL"))
ready.touch()
signal.pause()
"""


@pytest.fixture(scope="package")
def stand_in_env(tmp_path_factory):
    """Makes `python -m reach_workers` a pool that starts at once and has a child process."""
    folder = tmp_path_factory.mktemp("stand-in")
    (folder / "reach_workers.py").write_text(STAND_IN)
    return {"PYTHONPATH": str(folder)}


@pytest.fixture(scope="package")
def servers(tmp_path_factory, stand_in_env):
    with Stack(
        tmp_path_factory.mktemp("servers") / "a home 家",
        pools={"control": 1},
        env=stand_in_env | dict.fromkeys(URL_VARIABLES.values(), ""),
        rabbitmq_config={"cluster_name": "from-extra-config"},
    ) as stack:
        yield stack


@pytest.fixture
def borrowed_env(servers, stand_in_env):
    """For a stack that runs only pools, against existing servers."""
    settings = servers.settings()
    return stand_in_env | {
        "REACH_AMQP_URL": settings.amqp_url,
        "REACH_MANAGEMENT_URL": settings.management_url,
        "REACH_MONGO_URL": settings.mongo_url,
    }
