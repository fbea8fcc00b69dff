"""How the other pools reach the discovery pool. Only the broker can publish to these queues."""

OBSERVATIONS = "reach.observations"
"""Discovers and calls. One worker at a time consumes it, so that worker sees both sides of every pair."""
INSPECTIONS = "reach.inspections"
"""Control requests that need the search engine. The control pool has checked the sender's rights."""
LESSONS = "lessons"
WORDING = "wording"
