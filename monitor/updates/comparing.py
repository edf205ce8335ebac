"""Candidates against the deployed model on the same cases, with Holm's adjustment over the candidates."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from detectors.core.arrays import Array
from detectors.core.disclosure import enough
from detectors.core.finding import holm
from detectors.paired.mcnemar import McNemar
from monitor.core.disclosure import Group
from monitor.core.record import LINEAR_BASELINE, Comparison, Discordance, EqualFlags, SubgroupEffect, recorded
from monitor.core.rows import Rows
from monitor.updates.ladder import Comparing, Prediction

Grouping = Callable[[Rows], Sequence[Group]]
"""The subgroups of some rows that may be shown."""


@dataclass(frozen=True)
class Challenger:
    rows: Rows
    prediction: Prediction
    description: str = ""


def _part(prediction: Prediction, rows: Array) -> Prediction:
    return Prediction(prediction.scores[rows], prediction.threshold, prediction.score_type)


def _recorded(test: McNemar, adjusted: float) -> Discordance:
    return Discordance(
        baseline_only=test.baseline_only, candidate_only=test.candidate_only, p=test.p, p_adjusted=adjusted
    )


def _at_equal_flags(ladder: Comparing, challengers: Mapping[str, Challenger]) -> dict[str, EqualFlags]:
    """Recall alone rewards flagging more, so each candidate is also held to the deployed model's number of flags."""
    found = {}
    for name, own in challengers.items():
        baseline = ladder.deployed(own.rows)
        if (matched := ladder.flagging_as_many(own.rows, baseline, own.prediction)) and matched.threshold is not None:
            flags = Prediction((matched.scores >= matched.threshold) * 1.0, 0.5, "flag")
            test = ladder.discordance(own.rows, baseline, flags)["recall"]
            found[name] = float(f"{matched.threshold:.4g}"), test, ladder.differences(own.rows, baseline, flags)
    adjusted = holm([test.p for _, test, _ in found.values()])
    return {
        name: EqualFlags(threshold=threshold, recall=_recorded(test, p), differences=differences)
        for (name, (threshold, test, differences)), p in zip(found.items(), adjusted, strict=True)
    }


def compare(
    ladder: Comparing, challengers: Mapping[str, Challenger], groups: Grouping | None = None, *, shadow: bool = False
) -> list[Comparison]:
    tests = [ladder.discordance(r.rows, ladder.deployed(r.rows), r.prediction) for r in challengers.values()]
    adjusted = {kind: holm([test[kind].p for test in tests]) for kind in (tests[0] if tests else ())}
    comparisons, equal = [], _at_equal_flags(ladder, challengers)
    for index, (name, challenger) in enumerate(challengers.items()):
        rows, baseline, candidate = challenger.rows, ladder.deployed(challenger.rows), challenger.prediction
        discordance = {kind: _recorded(test, adjusted[kind][index]) for kind, test in tests[index].items()}
        effects = [
            SubgroupEffect(
                column=group.level.column,
                level=group.level.name,
                kind=group.level.kind,
                differences=ladder.differences(
                    rows[group.rows], _part(baseline, group.rows), _part(candidate, group.rows)
                ),
            )
            for group in (groups(rows) if groups else ())
        ]
        comparisons.append(
            Comparison(
                candidate=name,
                description=challenger.description,
                shadow=shadow,
                rows=len(rows),
                differences=ladder.differences(rows, baseline, candidate),
                metrics=recorded(ladder.metrics(rows, candidate)),
                baseline_metrics=recorded(ladder.metrics(rows, baseline)),
                subgroups=effects,
                at_equal_flags=equal.get(name),
                **discordance,
            )
        )
    return comparisons


def compare_shadows(
    ladder: Comparing,
    labelled: Rows,
    shadows: Iterable[str],
    linear_baseline: Callable[[Rows], Prediction] | None,
    groups: Grouping,
) -> list[Comparison]:
    """Compare each logged shadow model, on the rows that it scored, and the standing baseline."""
    challengers = {}
    for name in shadows:
        rows = labelled[replace(labelled, scores=labelled.extras[name]).has_score]
        if enough(rows.patients.count):
            challengers[name] = Challenger(rows, ladder.deployed(rows, rows.extras[name]), "A logged shadow model")
    if linear_baseline and enough(labelled.patients.count):
        description = "A plain linear model, as a standing baseline"
        challengers[LINEAR_BASELINE] = Challenger(labelled, linear_baseline(labelled), description)
    return compare(ladder, challengers, groups, shadow=True)
