"""The control pool: registration, starts, heartbeats, tasks, approvals and what operators do."""
