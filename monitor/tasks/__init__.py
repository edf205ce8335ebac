"""All that differs between kinds of outcome: one package for each."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from monitor.config import Version
from monitor.config.outcome import OutcomeSettings
from monitor.config.scoring import ScoringSettings
from monitor.tasks.binary.baseline import FlagBaseline, RiskBaseline
from monitor.tasks.binary.task import BinaryTask
from monitor.tasks.classes import ClassBaseline, ClassTask
from monitor.tasks.labels import LabelBaseline, LabelTask
from monitor.tasks.protocols import Baseline, Task
from monitor.tasks.regression import QuantityBaseline, RegressionTask
from monitor.tasks.survival import SurvivalBaseline, SurvivalTask

__all__ = ["TASKS", "Baseline", "StoredBaseline", "Task", "task_of"]

TASKS: dict[str, Callable[[OutcomeSettings, ScoringSettings], Task]] = {
    "binary": BinaryTask,
    "multiclass": ClassTask,
    "ordinal": ClassTask,
    "multilabel": LabelTask,
    "regression": RegressionTask,
    "survival": SurvivalTask,
}
if TYPE_CHECKING:
    StoredBaseline = Baseline
else:  # To load one from JSON, pydantic needs the classes themselves.
    StoredBaseline = Annotated[
        RiskBaseline | FlagBaseline | ClassBaseline | LabelBaseline | QuantityBaseline | SurvivalBaseline,
        Field(discriminator="kind"),
    ]


def task_of(version: Version) -> Task:
    return TASKS[version.outcome.task](version.outcome, version.scoring)
