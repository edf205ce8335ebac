"""The settings that every task with several classes or labels needs."""

from monitor.config.outcome import OutcomeSettings
from monitor.config.scoring import ScoringSettings
from monitor.tasks.protocols import Unsuited


def check_names(outcome: OutcomeSettings, scoring: ScoringSettings, names: list[str]) -> None:
    for columns in (scoring.score, *scoring.shadow_scores.values()):
        if isinstance(columns, dict) and set(columns) != set(names):
            raise Unsuited(f"must give a score for each of {', '.join(names)}, and no others")
    if scoring.recalibration and (unknown := set(scoring.recalibration.names) - set(names)):
        raise Unsuited(f"has a recalibration for '{unknown.pop()}', which is not among its classes or labels")
    if outcome.horizon or scoring.score_type == "points":
        raise Unsuited('has a horizon or scores in points, which only task = "binary" takes')
