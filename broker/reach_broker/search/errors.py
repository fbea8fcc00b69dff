"""The failure that the search library reports to its callers."""


class SearchError(RuntimeError):
    """A model or the Qdrant server cannot be used. The message says what to do about it."""
