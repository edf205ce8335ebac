"""Candidates against the deployed model on the same cases, with Holm's adjustment over the candidates."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from detectors.core.arrays import Array
from detectors.core.finding import holm
from detectors.core.patients import MIN_PATIENTS
from monitor.config import Version
from monitor.core.groups import groups_of
from monitor.core.record import Comparison, Discordance, SubgroupEffect, recorded
from monitor.core.rows import Rows
from monitor.tasks import Task
from monitor.updates.ladder import Ladder, Prediction


@dataclass(frozen=True)
class Rival:
    rows: Rows
    prediction: Prediction
    description: str = ""


def _part(prediction: Prediction, rows: Array) -> Prediction:
    return Prediction(prediction.scores[rows], prediction.threshold, prediction.score_type)


def compare(
    ladder: Ladder, rivals: Mapping[str, Rival], subgroups: Sequence[str] = (), *, shadow: bool = False
) -> list[Comparison]:
    tests = [ladder.discordance(r.rows, ladder.deployed(r.rows), r.prediction) for r in rivals.values()]
    adjusted = {kind: holm([test[kind].p for test in tests]) for kind in (tests[0] if tests else ())}
    comparisons = []
    for index, (name, rival) in enumerate(rivals.items()):
        rows, baseline, candidate = rival.rows, ladder.deployed(rival.rows), rival.prediction
        discordance = {
            kind: Discordance(
                baseline_only=test.baseline_only,
                candidate_only=test.candidate_only,
                p=test.p,
                p_adjusted=adjusted[kind][index],
            )
            for kind, test in tests[index].items()
        }
        effects = [
            SubgroupEffect(
                column=group.column,
                level=group.level,
                differences=ladder.differences(
                    rows[group.rows], _part(baseline, group.rows), _part(candidate, group.rows)
                ),
            )
            for group in groups_of(rows, subgroups)
        ]
        comparisons.append(
            Comparison(
                candidate=name,
                description=rival.description,
                shadow=shadow,
                rows=len(rows),
                differences=ladder.differences(rows, baseline, candidate),
                metrics=recorded(ladder.metrics(rows, candidate)),
                baseline_metrics=recorded(ladder.metrics(rows, baseline)),
                subgroups=effects,
                **discordance,
            )
        )
    return comparisons


def compare_shadows(
    spec: Version, task: Task, labelled: Rows, baselines: Mapping[str, Callable[[Rows], Prediction]]
) -> list[Comparison]:
    """Each logged shadow model, on the rows that it scored, and the standing baseline."""
    rivals = {}
    for name in spec.scoring.shadow_scores:
        rows = labelled[replace(labelled, scores=labelled.extras[name]).has_score]
        if rows.patients.count >= MIN_PATIENTS:
            rivals[name] = Rival(rows, task.ladder().deployed(rows, rows.extras[name]), "A logged shadow model")
    if labelled.patients.count >= MIN_PATIENTS:
        for name, predict in baselines.items():
            rivals[name] = Rival(labelled, predict(labelled), "A plain linear model, as a standing baseline")
    return compare(task.ladder(), rivals, spec.inputs.subgroups, shadow=True) if rivals else []
