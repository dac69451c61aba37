"""Recovers what lost workers and lost messages left undone, and fires timers."""
