"""For testing your own agents and tools. The pytest fixtures are in `agent_reach.testing.fixtures`."""

from agent_reach.testing.context import ScriptedContext
from agent_reach.testing.scripted import ScriptedAgent

__all__ = ["ScriptedAgent", "ScriptedContext"]
