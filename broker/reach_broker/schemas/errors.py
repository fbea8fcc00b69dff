class SchemaError(ValueError):
    """The schema is at fault, not a value. The message names the cause."""
