"""The link's pure parts: reading deliveries off a byte stream, and shared timeouts."""

import asyncio
from itertools import pairwise

from aiormq import spec
from hypothesis import given, settings
from hypothesis import strategies as st
from pamqp.body import ContentBody
from pamqp.frame import marshal
from pamqp.header import ContentHeader
from pamqp.heartbeat import Heartbeat

from agent_reach.alarms import Alarms
from agent_reach.link.inbox import Inbox

CONFIRM = marshal(spec.Basic.Ack(7), 2)


class Wired(Inbox):
    def __init__(self):
        super().__init__()
        self.outbox, self.acked, self.passed_on = self, [], []
        self.ack, self._pass_on = self.acked.append, self.passed_on.append


def frames_of(tag, sender, body):
    deliver = spec.Basic.Deliver("c", tag, redelivered=tag % 2 == 0, exchange="", routing_key="q")
    header = ContentHeader(body_size=len(body), properties=spec.Basic.Properties(user_id=sender))
    parts = [ContentBody(body[at : at + 16]) for at in range(0, len(body), 16)]
    return [marshal(frame, 1) for frame in (deliver, header, *parts)]


@settings(max_examples=100, derandomize=True, deadline=None)
@given(
    st.lists(st.tuples(st.sampled_from(["a", "b"]), st.binary(max_size=50)), min_size=1, max_size=4),
    st.sets(st.integers(0, 600)),
)
def test_deliveries_come_out_whole_however_the_stream_is_cut(messages, cuts):
    frames = [frame for tag, message in enumerate(messages, 1) for frame in frames_of(tag, *message)]
    stream, inbox, got = CONFIRM.join(frames), Wired(), []
    inbox.consumers["c"] = got.append
    for start, end in pairwise([0, *sorted(cuts), None]):
        inbox.feed(stream[start:end])
    for delivery in got * 2:
        delivery.ack()

    assert [(each.properties.user_id, each.body) for each in got] == messages
    assert inbox.acked == list(range(1, len(messages) + 1))
    assert [each.redelivered for each in got] == [tag % 2 == 0 for tag in inbox.acked]
    assert inbox.passed_on.count(CONFIRM) == len(frames) - 1
    assert set(inbox.passed_on) == {CONFIRM, Heartbeat.marshal()}


def test_a_consumer_that_raises_costs_no_other_delivery():
    inbox, got = Wired(), []
    inbox.consumers["c"] = lambda delivery: got.append(int(delivery.body))
    inbox.feed(b"".join(frames_of(1, "a", b"x") + frames_of(2, "a", b"2")))
    assert got == [2]


def test_what_is_not_amqp_is_left_to_the_library_to_refuse():
    inbox, answer = Wired(), b"HTTP/1.1 400 Bad Request\r\n\r\n"
    inbox.feed(answer)
    assert inbox.passed_on == [answer]


async def test_an_alarm_never_rings_early_or_once_cancelled():
    alarms, loop, rung = Alarms(), asyncio.get_running_loop(), asyncio.Queue()
    began = loop.time()
    for wait_ms in range(30):
        alarm = alarms.set(wait_ms, wait_ms, lambda owner: rung.put_nowait((owner, loop.time())))
        if wait_ms % 3 == 0:
            alarm.pop(wait_ms)
    rings = dict([await rung.get() for _ in range(20)])
    assert sorted(rings) == [wait_ms for wait_ms in range(30) if wait_ms % 3]
    assert all(at >= began + wait_ms / 1000 for wait_ms, at in rings.items())
