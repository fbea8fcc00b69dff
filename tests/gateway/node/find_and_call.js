// Finds and calls one tool with each official TypeScript client, over HTTP and stdio, and prints what came back.
import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";
import { Client as OldClient } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport as OldStdio } from "@modelcontextprotocol/sdk/client/stdio.js";
import { StreamableHTTPClientTransport as OldHttp } from "@modelcontextprotocol/sdk/client/streamableHttp.js";

const { gateway, token, url, command } = JSON.parse(process.env.REACH_TEST);
const info = { name: "test", version: "1" };
const http = [new URL(`${gateway}/mcp`), { requestInit: { headers: { Authorization: `Bearer ${token}` } } }];
const stdio = { command: command[0], args: command.slice(1), env: { REACH_URL: url } };
const newest = { versionNegotiation: { mode: "auto" } };

for (const [client, transport] of [
  [new OldClient(info), new OldHttp(...http)],
  [new OldClient(info), new OldStdio(stdio)],
  [new Client(info, newest), new StreamableHTTPClientTransport(...http)],
  [new Client(info, newest), new StdioClientTransport(stdio)],
]) {
  await client.connect(transport);
  const { tools } = await client.listTools();
  const found = await client.callTool({ name: tools[0].name, arguments: { query: "will it rain in Oslo" } });
  const capability = found.structuredContent.candidates[0].capability_id;
  const answer = await client.callTool({ name: tools[1].name, arguments: { capability, params: { city: "Oslo" } } });
  console.log(JSON.stringify([client.getNegotiatedProtocolVersion?.() ?? null, answer.structuredContent.data]));
  await client.close();
}
