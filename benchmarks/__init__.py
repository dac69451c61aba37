"""Benchmarks. They are run by make targets, and are no part of the wheel."""
