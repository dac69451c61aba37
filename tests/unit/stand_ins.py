"""Tools for the tests of the checker and the builder, which need no app."""

from datetime import date
from typing import Any

import msgspec
import pytest
from pydantic import BaseModel

from tidegate.tools import Tool
from tidegate_policies.problems import BadInput


class Line(BaseModel):
    sku: str
    count: int = 1


class Order(BaseModel):
    email: str
    cents: int
    paid: bool
    placed: date
    lines: list[Line]


def find_order(order_id: str) -> Order: ...
def refund(cents: int) -> Line: ...
def send_mail(to: str, body: str = "") -> str: ...
def take(value: Any = None, count: int = 0, text: str = "", lines: list[Line] | None = None): ...
def crawl(site: str, first: Line | None = None, depth: int = 2, odd: str = None): ...  # noqa: RUF013


def _tool(function, impact):
    settings = {"idempotent": False, "queue": "default", "timeout": "1m", "attempts": 3, "backoff": "1s"}
    return Tool(function, name=function.__name__, impact=impact, **settings)


TOOLS = {
    "find_order": _tool(find_order, "observe"),
    "refund": _tool(refund, "operate"),
    "send_mail": _tool(send_mail, "operate"),
    "take": _tool(take, lambda: "observe"),
    "crawl": _tool(crawl, "observe"),
}
TOOLS["crawl"].declaration = msgspec.structs.replace(TOOLS["crawl"].declaration, planner=True)


def told(check, *args, **kwargs):
    with pytest.raises(BadInput) as raised:
        check(*args, **kwargs)
    return [str(problem) for problem in raised.value.problems]
