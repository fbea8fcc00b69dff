"""The search library behind Discover. Import from `reach_broker.search.engine`."""
