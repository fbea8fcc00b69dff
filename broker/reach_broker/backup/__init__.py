"""Backing up and restoring everything that an installation stores."""
