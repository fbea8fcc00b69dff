"""A Pydantic AI agent whose tools are the broker's capabilities.

    pip install pydantic-ai-slim
    REACH_URL=... python with_pydantic_ai.py 'weather/*'

The model here follows a script, so that this runs with no API key. Pass any model's name in its place.
"""

import asyncio
import sys

from pydantic_ai import Agent
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel

from agent_reach import ReachAgent


def scripted(messages, info) -> ModelResponse:
    if len(messages) == 1:
        print("tools:", {tool.name: tool.parameters_json_schema for tool in info.function_tools})
        return ModelResponse([ToolCallPart("forecast", {"city": "Oslo", "days": 2})])
    return ModelResponse([TextPart(f"The tool said: {messages[-1].parts[0].content}")])


async def main(glob: str, url: str | None = None) -> None:
    async with ReachAgent(url) as agent:
        assistant = Agent(FunctionModel(scripted), tools=await agent.tools(glob))
        print((await assistant.run("Will it rain in Oslo tomorrow?")).output)


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
