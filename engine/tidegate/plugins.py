"""Reaches the workers' package by entry point, because imports run only from the workers to the engine."""

from importlib.metadata import distribution
from typing import Any


def plugin(name: str) -> Any:
    return distribution("tidegate").entry_points.select(group="tidegate.services")[name].load()
