"""All that differs between kinds of outcome."""

from monitor.config import Version
from monitor.tasks.base import Task
from monitor.tasks.binary import BinaryTask
from monitor.tasks.classes import MulticlassTask, OrdinalTask
from monitor.tasks.labels import MultilabelTask
from monitor.tasks.regression import RegressionTask

__all__ = ["Task", "task_kind"]

_TASKS: dict[str, type[Task]] = {
    "binary": BinaryTask,  # type: ignore[type-abstract]  # Its learn method chooses the subclass.
    "multiclass": MulticlassTask,
    "ordinal": OrdinalTask,
    "multilabel": MultilabelTask,
    "regression": RegressionTask,
}


def task_kind(spec: Version) -> type[Task]:
    return _TASKS[spec.outcome.task]
