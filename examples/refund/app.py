"""A shop's tools. The provider and the mail server are stand-ins, so nothing leaves this host."""

from dataclasses import dataclass

from tidegate import App, Context, Fail

app = App("refunds", policy="policy.yaml")


@dataclass
class Order:
    charge: str
    cents: int
    email: str


@dataclass
class Refund:
    id: str
    cents: int


ORDERS = {
    "A-17": Order("ch_17", 2_500, "customer17@example.com"),
    "B-42": Order("ch_42", 48_000, "customer42@example.com"),
}


@app.tool(impact="observe")
def find_order(order_id: str) -> Order:
    if order_id not in ORDERS:
        raise Fail(f"there is no order {order_id}")
    return ORDERS[order_id]


@app.tool(impact="operate", idempotent=True)
def refund(ctx: Context, charge: str, cents: int) -> Refund:
    # A real provider is sent this key, and answers a repeat with the first refund.
    return Refund(f"re_{ctx.idempotency_key[:12]}", cents)


@app.tool(impact="operate", timeout="30s")
def send_mail(to: str, body: str) -> str:
    return f"to {to}: {body}"
