"""The local stack's installer and supervisor."""
