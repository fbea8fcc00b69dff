"""Messages, policies, names and limits that every process shares. No I/O."""
