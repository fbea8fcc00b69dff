"""The ack pool: settles records and groups, and writes the audit in bulk."""
