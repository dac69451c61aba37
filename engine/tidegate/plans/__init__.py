"""Reads and checks plans, and lowers them to the kernel's programs."""
