"""The serving side: turn functions into capabilities."""

from agent_reach.provider.context import CallContext
from agent_reach.provider.provider import Provider
from agent_reach.provider.signals import Handoff, ToolError

__all__ = ["CallContext", "Handoff", "Provider", "ToolError"]
