"""The pure core: verifies a run's entries and decides what follows. It has no I/O, clock or randomness."""
