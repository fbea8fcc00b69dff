"""A shop's tools, on sample orders. No money moves."""

import asyncio
from typing import Annotated, Any

from pydantic import Field

from agent_reach import CallContext, Provider, ToolError
from reach_cli.demo.samples import LABEL, ORDERS

provider = Provider("demo.shop", drain_ms=2_000)


def _order(order_id: int) -> tuple[str, float]:
    if order_id not in ORDERS:
        raise ToolError(f"The sample orders are {', '.join(map(str, ORDERS))}.")
    return ORDERS[order_id]


@provider.capability(idempotent=True, examples=["Where is my parcel?", "我的快递到哪了"])
def track_order(order_id: int, ctx: CallContext) -> dict[str, Any]:
    """Where an order is. Its carrier drops the first request about an odd order, to show retries."""
    if order_id % 2 and ctx.attempt == 1:
        raise ToolError("The carrier did not answer.", retryable=True)
    return {"state": _order(order_id)[0], "source": LABEL}


@provider.capability(
    approval={"properties": {"amount": {"exclusiveMinimum": 100}}},
    examples=["Give this customer their money back", "给这个订单退款"],
    counter_examples=["Where is my parcel?"],
)
def refund_order(order_id: int, amount: Annotated[float, Field(gt=0)]) -> dict[str, Any]:
    """Refund part or all of an order. Over 100, a person must approve."""
    _, total = _order(order_id)
    if amount > total:
        raise ToolError(f"The order came to only {total}.")
    return {"refunded": amount, "kept": round(total - amount, 2), "source": LABEL}


@provider.capability(idempotent=True, examples=["Total up our sales", "汇总一下销售额"])
async def sales_report(ctx: CallContext) -> dict[str, Any]:
    """Add up the orders by their state. It takes its time, to show a task's progress."""
    totals: dict[str, float] = {}
    for done, (state, total) in enumerate(ORDERS.values(), 1):
        await asyncio.sleep(1)
        totals[state] = totals.get(state, 0) + total
        ctx.progress(done / len(ORDERS), f"{done} of {len(ORDERS)} orders")
    return {"totals": totals, "source": LABEL}
