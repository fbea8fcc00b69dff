"""A control worker that lets every provider that asks run the call: a broker without the start handshake."""

from reach_broker.ledger import transitions
from reach_workers.launch import run_pool


def start_regardless(record, claim, claimant, now, lease_ms):
    if record.state == "settled":
        return {}
    held = {"attempt": claim.attempt, "nonce": claim.nonce, "claimant": claimant}
    return {"state": "running", "lease_until": now + lease_ms, **held}


if __name__ == "__main__":
    transitions.start = start_regardless
    run_pool("control")
