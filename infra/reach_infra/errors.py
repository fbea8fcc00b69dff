"""The one error that the local stack raises."""


class StackError(RuntimeError):
    """The local stack cannot do what was asked. The message names the fix."""
