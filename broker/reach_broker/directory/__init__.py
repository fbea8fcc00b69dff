"""Capabilities, identities, live providers and pauses: what every pool keeps in memory."""
