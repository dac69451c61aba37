"""The audit that `tidegate demo` runs."""
