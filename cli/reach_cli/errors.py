"""Failures that a user can mend. `main` prints them without a traceback and exits with 1."""


class CommandError(Exception):
    """Its message names the cause and the fix."""


def explain(error: BaseException) -> str | None:
    """The message for an expected failure, or None for a bug."""
    from pydantic import ValidationError

    from agent_reach.link.amqp import LinkDown
    from reach_contracts.answers import ReachError
    from reach_contracts.wire import problems_of
    from reach_infra.errors import StackError

    match error:
        case BaseExceptionGroup():
            return explain(error.exceptions[0])
        case ModuleNotFoundError(name=str(name)):
            return (
                f"This command needs the broker's libraries, and {name} is missing. "
                'In your clone of Agent-Reach, run: pip install ".[broker]"'
            )
        case ValidationError():
            problems = "; ".join(f"{each.pointer}: {each.message}" for each in problems_of(error))
            return f"Invalid {error.title}: {problems}"
        case CommandError() | ReachError() | LinkDown() | StackError() | OSError():
            return str(error) or type(error).__name__
    return None
