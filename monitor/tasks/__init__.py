"""All that differs between kinds of outcome."""

from typing import Any

from monitor.config.schema import ModelSpec
from monitor.tasks.base import Task
from monitor.tasks.binary import BinaryTask

__all__ = ["Task", "task_kind"]

_TASKS: dict[str, Any] = {"binary": BinaryTask}


def task_kind(spec: ModelSpec) -> type[Task]:
    kind: type[Task] = _TASKS[spec.task]
    return kind
