"""The driftrounds service: from a source to a stored recommendation."""

from typing import Any

from monitor.core.version import __version__ as __version__


def __getattr__(name: str) -> Any:
    """`audit_frame` is imported on first use, so that the command starts quickly."""
    if name != "audit_frame":
        raise AttributeError(name)
    from monitor.jobs.notebook import audit_frame

    return audit_frame
