"""The pools: take a message, ask the rules, write, answer."""
