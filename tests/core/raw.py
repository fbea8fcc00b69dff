"""A client with nothing but an AMQP library and an identity's password."""

import asyncio
import json
import uuid

import aiormq
from aiormq import spec
from aiormq.abc import ChannelFrame
from pamqp.body import ContentBody
from pamqp.frame import marshal
from pamqp.header import ContentHeader

UNSET = object()


class RawClient:
    @classmethod
    async def connect(cls, world, credentials):
        client = cls()
        client.name = credentials["name"]
        client.connection = await aiormq.connect(credentials["url"])
        world.cleanup.push_async_callback(client.connection.close)
        client.channel = await client.connection.channel(publisher_confirms=False)
        client.answers = asyncio.Queue()
        await client.channel.basic_consume("amq.rabbitmq.reply-to", client._take, no_ack=True)
        client.reply_queue = "amq.rabbitmq.reply-to"
        client.reply_queue = (await client.control("hello"))["data"]["reply_queue"]
        await client.channel.basic_consume(client.reply_queue, client._take, no_ack=True)
        return client

    async def _take(self, message):
        body = json.loads(message.body)
        for envelope in body if isinstance(body, list) else [body]:
            self.answers.put_nowait(envelope)

    async def send(self, exchange, body, routing_key="", **properties):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        properties = spec.Basic.Properties(
            **{"user_id": self.name, "reply_to": self.reply_queue, **properties}
        )
        await self.channel.basic_publish(
            body, exchange=exchange, routing_key=routing_key, properties=properties
        )

    async def send_patched(self, exchange, body, old, new, routing_key="", **properties):
        """For properties that pamqp will not write: `old` becomes `new`, of the same length, on the wire."""
        body = json.dumps(body).encode()
        properties = spec.Basic.Properties(user_id=self.name, reply_to=self.reply_queue, **properties)
        frames = [
            spec.Basic.Publish(exchange=exchange, routing_key=routing_key),
            ContentHeader(body_size=len(body), properties=properties),
        ]
        head = b"".join(marshal(frame, self.channel.number) for frame in frames)
        assert old in head
        payload = head.replace(old, new) + marshal(ContentBody(body), self.channel.number)
        await self.connection.write_queue.put(ChannelFrame(payload, should_close=False))

    async def answer(self):
        return await asyncio.wait_for(self.answers.get(), 20)

    async def ask(self, exchange, body, **properties):
        await self.send(exchange, body, **properties)
        return await self.answer()

    async def control(self, method, **params):
        return await self.ask("reach.control", {"id": uuid.uuid4().hex, "method": method, "params": params})
