"""Guardrails, as pure functions and small state machines with the clock passed in."""
