"""Ready-made tools that an app may add."""
