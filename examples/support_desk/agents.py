"""Three agents, each with its own identity: customer service, orders and compliance."""

import re
from typing import Annotated

from pydantic import Field

from agent_reach import CallContext, Handoff, Provider, ToolError

service = Provider("desk.service")
orders = Provider("desk.orders")
compliance = Provider("desk.compliance")

# Sample data.
ORDERS = {"A-1001": {"status": "shipped", "total": 80}, "A-1002": {"status": "disputed", "total": 640}}
OrderId = Annotated[str, Field(pattern=r"^A-\d{4}$")]


@service.capability
async def answer(ctx: CallContext, message: str) -> dict | Handoff:
    """Answer a customer's message about an order."""
    if not (named := re.search(r"A-\d{4}", message)):
        raise ToolError("Which order is this about?")
    order = {"order_id": named[0]}
    if "refund" in message:
        return Handoff("desk.orders/refund", order)
    if "dispute" in message:
        return Handoff("desk.orders/dispute", order)
    return Handoff("desk.orders/status", order)


@orders.capability(idempotent=True, audit_safe=["order_id"])
async def status(ctx: CallContext, order_id: OrderId) -> dict:
    """Look up an order's status."""
    return {"order_id": order_id, **ORDERS[order_id], "session": ctx.session_id}


@orders.capability(dedupe_on=["order_id"], audit_safe=["order_id"])
async def refund(ctx: CallContext, order_id: OrderId) -> dict:
    """Refund an order in full, if compliance agrees."""
    check = await ctx.call("desk.compliance/check_refund", {"amount": ORDERS[order_id]["total"]})
    if not (check.ok and check.data):
        raise ToolError("Compliance did not clear the refund.")
    return {"refunded": ORDERS[order_id]["total"], "session": ctx.session_id}


@orders.capability
async def dispute(order_id: OrderId) -> Handoff:
    """Pass a disputed order to compliance."""
    return Handoff("desk.compliance/review", {"order_id": order_id})


@compliance.capability(idempotent=True)
async def check_refund(amount: int) -> bool:
    """Say whether a refund of this amount needs no review."""
    return amount <= 100


@compliance.capability
async def review(order_id: OrderId) -> Handoff:
    """Review a dispute. This one has a fault: it sends the customer back to the start."""
    return Handoff("desk.service/answer", {"message": f"dispute {order_id}"})
