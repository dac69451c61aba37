"""A simulation: Tidegate's three modes beside a ReAct loop, on one scripted model and one set of tools."""

import argparse
import asyncio
import os
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple, get_args
from unittest.mock import patch

from pydantic_ai import Agent
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from benchmarks.agents_goals import GOALS, NOTES, TOOL_SECONDS, TOOLS, Goal, app, long_goal
from benchmarks.agents_model import CHARACTERS_A_TOKEN, Latency, SimulatedModel, Turn
from tidegate import Budget
from tidegate.kernel.program import Mode

LATENCY = Latency(first_s=0.4, prompt_token_s=0.00005, reply_token_s=0.005)
INSTANT = Latency(0, 0, 0)
LENGTHS = (10, 25, 50, 100)
WORKERS = 2
BUDGET = Budget(calls=200, observations=200)


class Engine(NamedTuple):
    name: str
    run: Callable[[Goal], str]
    barrier: bool  # a call waits until the model has seen the results that it needs


class Outcome(NamedTuple):
    seconds: float
    turns: list[Turn]

    @property
    def prompt_tokens(self) -> int:
        return sum(turn.prompt_tokens for turn in self.turns)


def critical_path_s(goal: Goal, turns: Sequence[Turn], barrier: bool) -> float:
    """How long these model calls and tool calls would take, at their stated durations, if all else took no time."""
    calls = {call.name: call for call in goal.calls}
    turn_ends: list[float] = []
    call_ends: dict[str, float] = {}

    def end_of(name: str) -> float:
        if name not in call_ends:
            needs = calls[name].needs
            seen_in = (next(n for n, turn in enumerate(turns) if need in turn.seen) for need in needs if barrier)
            released = turn_ends[max(seen_in, default=0)]
            call_ends[name] = max([released, *map(end_of, needs)]) + TOOL_SECONDS[calls[name].tool]
        return call_ends[name]

    for turn in turns:
        turn_ends.append(max([0, *turn_ends[-1:], *map(end_of, turn.seen)]) + turn.seconds)
    return turn_ends[-1]


@contextmanager
def engines_on(url: str) -> Iterator[list[Engine]]:
    def ask(mode: Mode, goal: Goal) -> str:
        return str(app.ask(goal.text, model=f"{url}#simulated", mode=mode, budget=BUDGET).result(timeout=120))

    model = OpenAIChatModel("simulated", provider=OpenAIProvider(base_url=url, api_key="none"))
    agent = Agent(model, tools=TOOLS, model_settings={"parallel_tool_calls": True})
    with tempfile.TemporaryDirectory() as home, asyncio.Runner() as loop:
        settings = {"TIDEGATE_HOME": home, "TIDEGATE_REDIS_URL": "", "TIDEGATE_BROKER_URL": ""}
        with patch.dict(os.environ, settings), app.local(workers=WORKERS):
            ours = [Engine(mode, partial(ask, mode), barrier=mode == "reflect") for mode in get_args(Mode)]
            yield [Engine("ReAct", lambda goal: loop.run(agent.run(goal.text)).output, barrier=True), *ours]


def measure(model: SimulatedModel, engine: Engine, goal: Goal, latency: Latency) -> Outcome:
    model.begin(goal, latency)
    began = time.perf_counter()
    answer = engine.run(goal)
    seconds = time.perf_counter() - began
    if answer != goal.answer:
        raise SystemExit(f'{engine.name}, {goal.name}: expected "{goal.answer}", and got "{answer}"')
    return Outcome(seconds, model.turns)


def print_times(model: SimulatedModel, engines: list[Engine], goals: Sequence[Goal], repeats: int) -> None:
    print("| goal | engine | wall time | model calls | prompt tokens | critical path | over it |\n" + "|---" * 7 + "|")
    for goal in goals:
        for engine in engines:
            outcomes = sorted(measure(model, engine, goal, LATENCY) for _ in range(repeats))
            middle = outcomes[repeats // 2]
            least = critical_path_s(goal, middle.turns, engine.barrier)
            print(
                f"| {goal.name} ({len(goal.calls)}) | {engine.name} | {middle.seconds:.2f} s | {len(middle.turns)} "
                f"| {middle.prompt_tokens:,} | {least:.2f} s | {middle.seconds / least - 1:.1%} |",
                flush=True,
            )


def print_growth(model: SimulatedModel, engines: list[Engine], lengths: Sequence[int]) -> None:
    print("\nAll prompt tokens (for each step; model calls), in five chains, with instant tools and model:\n")
    print(f"| steps | {' | '.join(engine.name for engine in engines)} |\n" + "|---" * (len(engines) + 1) + "|")
    for steps in lengths:
        outcomes = [measure(model, engine, long_goal(steps), INSTANT) for engine in engines]
        cells = (f"{each.prompt_tokens:,} ({each.prompt_tokens // steps:,}; {len(each.turns)})" for each in outcomes)
        print(f"| {steps} | {' | '.join(cells)} |", flush=True)


def conditions(repeats: int) -> str:
    tools = ", ".join(f"{name} {seconds:g} s" for name, seconds in TOOL_SECONDS.items())
    return f"""\
A simulation, on {os.cpu_count()} cores and {WORKERS} worker processes; the median run of {repeats}.
The model is scripted, and never wrong. A call takes {LATENCY.first_s:g} s, and then reads \
{1 / LATENCY.prompt_token_s:,.0f} and writes {1 / LATENCY.reply_token_s:,.0f} tokens a second. Nothing is cached.
A token is {CHARACTERS_A_TOKEN} characters. ReAct's tool definitions and Tidegate's reply schema both count as prompt.
Tools sleep ({tools}), and return a number and {len(NOTES)} characters. A goal's tool calls are in brackets.
ReAct is pydantic-ai's Agent, in this process, with no instructions and with every ready call made in parallel.
The critical path is the longest chain of the model calls and tool calls that the run made, at those durations.
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=1)
    parser.add_argument("--goals", nargs="*", choices=[goal.name for goal in GOALS], default=[g.name for g in GOALS])
    parser.add_argument("--lengths", nargs="*", type=int, default=LENGTHS)
    options = parser.parse_args()
    if min([options.repeats, *options.lengths]) < 1 or max(options.lengths, default=1) > BUDGET.steps:
        parser.error(f"--repeats must be at least 1, and --lengths from 1 to {BUDGET.steps}")
    print(conditions(options.repeats))
    with SimulatedModel() as model, engines_on(model.url) as engines:
        threading.Thread(target=model.serve_forever, daemon=True).start()
        for engine in engines * 3:  # to warm up, so that each worker has imported its model client
            measure(model, engine, long_goal(15), INSTANT)
        print_times(model, engines, [goal for goal in GOALS if goal.name in options.goals], options.repeats)
        print_growth(model, engines, options.lengths)
        model.shutdown()


if __name__ == "__main__":
    main()
