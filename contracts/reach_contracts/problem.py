"""One thing wrong with a value."""

from pydantic import BaseModel


class Problem(BaseModel):
    pointer: str
    """A JSON pointer to the place, empty for the whole value."""
    message: str
    rule: str | None = None
    """The schema keyword or check that failed."""
