"""The driftrounds service: from a source to a stored recommendation."""

from typing import Any

__version__ = "0.1.0"


def __getattr__(name: str) -> Any:
    """`audit_frame` is imported on first use, so that the command starts quickly."""
    if name != "audit_frame":
        raise AttributeError(name)
    from monitor.notebook import audit_frame

    return audit_frame
