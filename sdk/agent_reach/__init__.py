"""The Agent-Reach SDK."""
