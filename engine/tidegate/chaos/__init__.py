"""Runs a plan on a private stack under real faults, and checks the ledger against a witness outside it."""
