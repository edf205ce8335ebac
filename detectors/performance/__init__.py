"""How well a model does: metrics with intervals, what the reference leads one to expect, and tests for harm."""
