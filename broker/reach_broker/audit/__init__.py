"""The audit: who called what, and how it ended, without the values."""
