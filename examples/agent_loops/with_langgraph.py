"""A LangGraph agent whose tools are the broker's capabilities.

    pip install langgraph
    REACH_URL=... python with_langgraph.py 'weather/*'

The model here follows a script, so that this runs with no API key. Pass any chat model in its place.
"""

import asyncio
import sys

from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langchain_core.tools import StructuredTool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition

from agent_reach import ReachAgent


async def build(agent: ReachAgent, glob: str, model):
    tools = [
        StructuredTool(
            name=tool.__name__, description=tool.description, args_schema=tool.input_schema, coroutine=tool
        )
        for tool in await agent.tools(glob)
    ]
    model = model.bind_tools(tools)

    async def think(state: MessagesState):
        return {"messages": [await model.ainvoke(state["messages"])]}

    graph = StateGraph(MessagesState)
    graph.add_node("think", think)
    graph.add_node("tools", ToolNode(tools))
    graph.add_edge(START, "think")
    graph.add_conditional_edges("think", tools_condition)
    graph.add_edge("tools", "think")
    return graph.compile()


class ScriptedModel(GenericFakeChatModel):
    def bind_tools(self, tools, **options):
        return self


async def main(glob: str, url: str | None = None) -> None:
    script = [
        AIMessage("", tool_calls=[{"id": "1", "name": "forecast", "args": {"city": "Oslo", "days": 2}}]),
        AIMessage("That is the forecast."),
    ]
    async with ReachAgent(url) as agent:
        graph = await build(agent, glob, ScriptedModel(messages=iter(script)))
        state = await graph.ainvoke({"messages": [("user", "Will it rain in Oslo tomorrow?")]})
    for message in state["messages"]:
        print(f"{message.type}: {message.content}")


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
