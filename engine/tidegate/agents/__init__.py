"""The built-in planner: a model proposes steps, and sees only what `sight` lets it."""
