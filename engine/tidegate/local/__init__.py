"""Runs Redis, workers and the continuation service on this host."""
