// Discover, propose and execute from Node, with nothing but amqplib and contracts/asyncapi.json.
//
//   npm install
//   REACH_URL=amqp://... node client.js "Will it rain in Oslo?" '{"city": "Oslo"}'

import { randomUUID } from "node:crypto";
import amqp from "amqplib";

const DIRECT_REPLY = "amq.rabbitmq.reply-to";
const FINAL = ["result", "discovery", "proposal"];

const [query, params = "{}"] = process.argv.slice(2);
if (!query || !process.env.REACH_URL) {
  console.error("usage: REACH_URL=amqp://... node client.js QUERY [PARAMS_JSON]");
  process.exit(2);
}
const userId = decodeURIComponent(new URL(process.env.REACH_URL).username);
const connection = await amqp.connect(process.env.REACH_URL);
const channel = await connection.createChannel();
const waiting = new Map();
let replyTo = DIRECT_REPLY;

function receive(message) {
  // A body is one envelope, or an array of them.
  for (const envelope of [JSON.parse(message.content)].flat()) waiting.get(envelope.id)?.(envelope);
}

function request(stage, fields) {
  const id = randomUUID();
  const send = (more) => {
    const body = JSON.stringify({ v: 1, type: stage, id, ...fields, ...more });
    channel.publish(`reach.${stage}`, "", Buffer.from(body), { userId, replyTo });
  };
  return new Promise((resolve, reject) => {
    setTimeout(reject, 60_000, new Error("The broker did not answer.")).unref();
    waiting.set(id, (answer) => {
      if (answer.type === "resend") send({ resent: true });
      if (!FINAL.includes(answer.type)) return;
      waiting.delete(id);
      if (answer.error) reject(new Error(`${answer.status_code} ${answer.status}: ${answer.error.message}`));
      else resolve(answer);
    });
    send();
  });
}

try {
  await channel.consume(DIRECT_REPLY, receive, { noAck: true });
  const welcome = await request("control", { method: "hello" });
  replyTo = welcome.data.reply_queue;
  await channel.consume(replyTo, receive, { noAck: true });

  const { candidates, trace_id } = await request("discover", { query, top_k: 1 });
  if (!candidates.length) throw new Error("No capability that this identity may call fits the request.");
  const capability = candidates[0].capability_id;
  const proposal = await request("propose", { capability, params: JSON.parse(params), trace_id });
  const result = await request("execute", { capability, params: proposal.params, trace_id, timeout_ms: 30_000 });
  console.log(JSON.stringify(result));
} catch (error) {
  console.error(error.message);
  process.exitCode = 1;
} finally {
  await connection.close();
}
