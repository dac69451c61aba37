"""Goals whose right calls are known. A model wrote both, before any run. Tune no prompt on them."""

from typing import Any, NamedTuple

from benchmarks.eval_model_apps import fleet, home, host, library, shop
from tidegate import App
from tidegate_workers.toolkits.system import kernel_version


class Call(NamedTuple):
    tool: str
    args: dict[str, Any]


class Goal(NamedTuple):
    app: App
    kind: str
    text: str
    calls: tuple[Call, ...]


def goal(app: App, kind: str, text: str, *calls: Call) -> Goal:
    return Goal(app, kind, text, calls)


def call(tool: str, **args: Any) -> Call:
    return Call(tool, args)


AUDIT = goal(
    host,
    "audit",
    "Check disk space, list open ports, read the kernel's version and then look up its vulnerabilities, and look for "
    "secrets in the environment.",
    call("disk_usage"),
    call("listening_ports"),
    call("kernel_version"),
    call("cpu_vulnerabilities", release=kernel_version().release),
    call("environment_secrets"),
)

GOALS = (
    goal(shop, "no tool", "What does the abbreviation VAT stand for?"),
    goal(shop, "one tool", "How many units of MUG-1 do we have?", call("stock", sku="MUG-1")),
    goal(shop, "parallel", "Check the stock of MUG-1, PEN-7 and CAP-3.",
         call("stock", sku="MUG-1"), call("stock", sku="PEN-7"), call("stock", sku="CAP-3")),
    goal(shop, "dependent", "Where is the parcel of order B-52?",
         call("find_order", order_id="B-52"), call("track_parcel", parcel="PX-977")),
    goal(shop, "effect", "Refund order A-17 in full.",
         call("find_order", order_id="A-17"), call("refund", charge="ch_81", cents=1250)),

    goal(home, "no tool", "Say good morning in French."),
    goal(home, "one tool", "Is the front door locked?", call("door_is_locked")),
    goal(home, "parallel", "Which is warmer, the kitchen or the bedroom?",
         call("temperature", room="kitchen"), call("temperature", room="bedroom")),
    goal(home, "effect", "Heat the bedroom to 21 degrees.", call("set_thermostat", room="bedroom", degrees=21)),
    goal(home, "effect", "Turn off the kitchen light and turn on the one in the hall.",
         call("switch_light", room="kitchen", on=False), call("switch_light", room="hall", on=True)),

    goal(fleet, "one tool", "Which version of the billing service is running?", call("find_service", name="billing")),
    goal(fleet, "parallel", "List the open alerts, and tell me how busy node-2 is.",
         call("open_alerts"), call("host_load", host="node-2")),
    goal(fleet, "dependent", "How busy is the host that runs the search service?",
         call("find_service", name="search"), call("host_load", host="node-9")),
    goal(fleet, "effect", "Scale search to 6 replicas.", call("scale", service="search", replicas=6)),
    goal(fleet, "dependent", "Find the host of the billing service, and reboot it.",
         call("find_service", name="billing"), call("reboot", host="node-4")),

    goal(library, "no tool", "How many days are there in two weeks?"),
    goal(library, "one tool", "When is the library open on Saturday?", call("opening_hours", day="Saturday")),
    goal(library, "parallel", "In which years were Dracula and Walden published, according to the catalogue?",
         call("find_book", title="Dracula"), call("find_book", title="Walden")),
    goal(library, "dependent", "When is the book Walden due back?",
         call("find_book", title="Walden"), call("current_loan", book_id="bk_208")),
    goal(library, "dependent", "Extend the loan of the book Dracula by 7 days.",
         call("find_book", title="Dracula"), call("current_loan", book_id="bk_512"),
         call("extend_loan", loan_id="ln_66", days=7)),
)  # fmt: skip
