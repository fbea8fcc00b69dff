"""The rules and their stores."""
