"""Agent-Reach: find, check and call tools and other agents through a broker."""

from agent_reach.agent import Candidates, ReachAgent
from agent_reach.provider import CallContext, Handoff, Provider, ToolError
from agent_reach.sessions import Session
from agent_reach.streams import Stream
from agent_reach.tasks import Task
from reach_contracts.answers import Candidate, Progress, Proposal, ReachError, Result, TaskInfo
from reach_contracts.policies import HostIn, PathUnder, RateLimit, RetryPolicy, TimeoutBudget
from reach_contracts.status import NextAction, Status

__all__ = [
    "CallContext",
    "Candidate",
    "Candidates",
    "Handoff",
    "HostIn",
    "NextAction",
    "PathUnder",
    "Progress",
    "Proposal",
    "Provider",
    "RateLimit",
    "ReachAgent",
    "ReachError",
    "Result",
    "RetryPolicy",
    "Session",
    "Status",
    "Stream",
    "Task",
    "TaskInfo",
    "TimeoutBudget",
    "ToolError",
]
