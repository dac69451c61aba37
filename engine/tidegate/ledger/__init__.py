"""Keeps runs' entries in Redis."""
