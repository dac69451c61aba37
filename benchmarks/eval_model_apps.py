"""The small apps on which a model is evaluated. Their data is made up, and their effects change nothing."""

from typing import Literal, TypeVar

from pydantic import BaseModel

from tidegate import App, Fail
from tidegate_workers.toolkits import system

T = TypeVar("T")

host, shop, home, fleet, library = (App(name) for name in ("host", "shop", "home", "fleet", "library"))
system.add_to(host)


def _find(table: dict[str, T], key: str) -> T:
    if key not in table:
        raise Fail(f'"{key}" is not known.')
    return table[key]


class Order(BaseModel):
    charge: str
    cents: int
    parcel: str


@shop.tool(impact="observe")
def find_order(order_id: str) -> Order:
    """Looks up an order."""
    orders = {
        "A-17": Order(charge="ch_81", cents=1250, parcel="PX-204"),
        "B-52": Order(charge="ch_37", cents=4900, parcel="PX-977"),
    }
    return _find(orders, order_id)


@shop.tool(impact="observe")
def track_parcel(parcel: str) -> str:
    """Says where a parcel is."""
    return _find({"PX-204": "delivered", "PX-977": "at the depot in Leeds"}, parcel)


@shop.tool(impact="observe")
def stock(sku: str) -> int:
    """Counts the units of a product in the warehouse."""
    return _find({"MUG-1": 42, "PEN-7": 310, "CAP-3": 0}, sku)


@shop.tool(impact="operate")
def refund(charge: str, cents: int) -> str:
    """Pays back a charge."""
    return f"refunded {cents} cents of {charge}"


Room = Literal["kitchen", "bedroom", "hall"]


@home.tool(impact="observe")
def temperature(room: Room) -> float:
    """Reads a room's temperature, in degrees Celsius."""
    return {"kitchen": 22.5, "bedroom": 18.0, "hall": 16.5}[room]


@home.tool(impact="observe")
def door_is_locked() -> bool:
    """Says whether the front door is locked."""
    return True


@home.tool(impact="operate")
def set_thermostat(room: Room, degrees: float) -> str:
    """Sets the temperature that a room is heated to."""
    return f"the {room} is set to {degrees:g} degrees"


@home.tool(impact="operate")
def switch_light(room: Room, on: bool) -> str:
    """Turns a room's light on or off."""
    return f"the {room}'s light is {'on' if on else 'off'}"


class Service(BaseModel):
    host: str
    version: str


@fleet.tool(impact="observe")
def find_service(name: str) -> Service:
    """Says which host runs a service, and at which version."""
    return _find(
        {"billing": Service(host="node-4", version="2.3.1"), "search": Service(host="node-9", version="7.0.2")}, name
    )


@fleet.tool(impact="observe")
def host_load(host: str) -> int:
    """Measures how busy a host is, in percent."""
    return _find({"node-2": 12, "node-4": 35, "node-9": 91}, host)


@fleet.tool(impact="observe")
def open_alerts() -> list[str]:
    """Lists the alerts that are firing."""
    return ["certificate expires in 6 days"]


@fleet.tool(impact="operate")
def scale(service: str, replicas: int) -> str:
    """Sets how many replicas a service has."""
    return f"{service} has {replicas} replicas"


@fleet.tool(impact="operate")
def reboot(host: str) -> str:
    """Reboots a host."""
    return f"{host} has rebooted"


class Book(BaseModel):
    book_id: str
    year: int


class Loan(BaseModel):
    loan_id: str
    due: str


@library.tool(impact="observe")
def find_book(title: str) -> Book:
    """Finds a book in the catalogue by its title."""
    return _find(
        {"dracula": Book(book_id="bk_512", year=1897), "walden": Book(book_id="bk_208", year=1854)}, title.lower()
    )


@library.tool(impact="observe")
def current_loan(book_id: str) -> Loan:
    """Finds the loan on which a book is out."""
    return _find({"bk_512": Loan(loan_id="ln_66", due="3 May"), "bk_208": Loan(loan_id="ln_19", due="9 May")}, book_id)


@library.tool(impact="observe")
def opening_hours(day: str) -> str:
    """Gives the library's hours on a day of the week."""
    return "closed" if day.lower() == "sunday" else "9:00 to 17:00"


@library.tool(impact="operate")
def extend_loan(loan_id: str, days: int) -> str:
    """Moves a loan's due date."""
    return f"{loan_id} is extended by {days} days"
