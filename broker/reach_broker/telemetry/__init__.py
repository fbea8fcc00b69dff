"""Metrics, health checks and spans."""
