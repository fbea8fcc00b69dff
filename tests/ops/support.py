import json
import os
import subprocess
import sys
from pathlib import Path

import httpx
from prometheus_client.parser import text_string_to_metric_families

ROOT = Path(__file__).parents[2]


def metrics_urls(stack):
    targets = json.loads((stack.home / "metrics-targets.json").read_text())
    return {each["labels"]["instance"]: f"http://{each['targets'][0]}" for each in targets}


def get(url):
    return httpx.get(url, timeout=30, trust_env=False)


def scrape(stack, process):
    text = get(f"{metrics_urls(stack)[process]}/metrics").raise_for_status().text
    return [sample for family in text_string_to_metric_families(text) for sample in family.samples]


def measured(stack, process, name, /, **labels):
    samples = scrape(stack, process)
    return sum(each.value for each in samples if each.name == name and labels.items() <= each.labels.items())


def reach(home, *arguments, **env):
    """Run the command as a user would."""
    return subprocess.run(
        [Path(sys.executable).with_name("reach"), *map(str, arguments)],
        env=os.environ | {"REACH_HOME": str(home), "COLUMNS": "500"} | env,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=170,
    )


async def call_over_http(gateway, credentials, capability, params, **headers):
    call = {"capability": capability, "params": params}
    async with httpx.AsyncClient(timeout=60, trust_env=False) as http:
        response = await http.post(
            f"{gateway}/gateway",
            json={"jsonrpc": "2.0", "id": 1, "method": "execute", "params": call},
            headers={"Authorization": f"Bearer {credentials['token']}", **headers},
        )
    answer = response.json()
    return answer.get("result") or answer["error"]["data"]
