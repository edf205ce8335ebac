"""Candidates against the deployed model on the same cases, with Holm's adjustment over the candidates."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from detectors.core.arrays import Array
from detectors.core.disclosure import enough
from detectors.core.finding import holm
from detectors.paired.mcnemar import McNemar
from monitor.core.disclosure import Group
from monitor.core.record import (
    LINEAR_BASELINE,
    Cases,
    Choice,
    Comparison,
    Discordance,
    EqualFlags,
    Impact,
    Metrics,
    SubgroupEffect,
    recorded,
)
from monitor.core.rows import Rows
from monitor.updates.strategy import Comparing, Prediction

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


def _at_equal_flags(strategy: Comparing, challengers: Mapping[str, Challenger]) -> dict[str, EqualFlags]:
    """Recall alone rewards flagging more, so each candidate is also held to the deployed model's number of flags."""
    found = {}
    for name, challenger in challengers.items():
        baseline = strategy.deployed(challenger.rows)
        if (
            matched := strategy.flagging_as_many(challenger.rows, baseline, challenger.prediction)
        ) and matched.threshold is not None:
            flags = Prediction((matched.scores >= matched.threshold) * 1.0, 0.5, "flag")
            test = strategy.discordance(challenger.rows, baseline, flags)["recall"]
            found[name] = (
                float(f"{matched.threshold:.4g}"),
                test,
                strategy.differences(challenger.rows, baseline, flags),
            )
    adjusted = holm([test.p for _, test, _ in found.values()])
    return {
        name: EqualFlags(threshold=threshold, recall=_recorded(test, p), differences=differences)
        for (name, (threshold, test, differences)), p in zip(found.items(), adjusted, strict=True)
    }


def compare(
    strategy: Comparing, challengers: Mapping[str, Challenger], groups: Grouping | None = None, *, shadow: bool = False
) -> list[Comparison]:
    tests = [strategy.discordance(r.rows, strategy.deployed(r.rows), r.prediction) for r in challengers.values()]
    adjusted = {kind: holm([test[kind].p for test in tests]) for kind in (tests[0] if tests else ())}
    comparisons, equal = [], _at_equal_flags(strategy, challengers)
    for index, (name, challenger) in enumerate(challengers.items()):
        rows, baseline, candidate = challenger.rows, strategy.deployed(challenger.rows), challenger.prediction
        discordance = {kind: _recorded(test, adjusted[kind][index]) for kind, test in tests[index].items()}
        effects = [
            SubgroupEffect(
                column=group.level.column,
                level=group.level.name,
                kind=group.level.kind,
                differences=strategy.differences(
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
                differences=strategy.differences(rows, baseline, candidate),
                metrics=recorded(strategy.metrics(rows, candidate)),
                baseline_metrics=recorded(strategy.metrics(rows, baseline)),
                subgroups=effects,
                at_equal_flags=equal.get(name),
                **discordance,
            )
        )
    return comparisons


def compare_shadows(
    strategy: Comparing,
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
            challengers[name] = Challenger(rows, strategy.deployed(rows, rows.extras[name]), "A logged shadow model")
    if linear_baseline and enough(labelled.patients.count):
        description = "A plain linear model, as a standing baseline"
        challengers[LINEAR_BASELINE] = Challenger(labelled, linear_baseline(labelled), description)
    return compare(strategy, challengers, groups, shadow=True)


# What a model, and an update to it, come to in patients.


def cases_of(metrics: Metrics) -> Cases | None:
    """From the figures of a binary model with a threshold. None if any is unknown."""
    rate, recall, specificity = (
        metric.value if (metric := metrics.get(name)) else None for name in ("event_rate", "recall", "specificity")
    )
    if rate is None or recall is None or specificity is None:
        return None
    false_flags = round(1000 * (1 - rate) * (1 - specificity))
    missed, found = round(1000 * rate * (1 - recall)), round(1000 * rate * recall)
    return Cases(flagged=found + false_flags, missed=missed, false_flags=false_flags)


def impact_of(strategy: Comparing, rows: Rows, advised: Prediction) -> Impact | None:
    """An update beside the deployed model, on the same rows."""

    def cases(prediction: Prediction) -> Cases | None:
        return cases_of(recorded(strategy.metrics(rows, prediction)))

    def choice(prediction: Prediction | None) -> Choice | None:
        if prediction is None or prediction.threshold is None or (counted := cases(prediction)) is None:
            return None
        return Choice(threshold=float(f"{prediction.threshold:.4g}"), **dict(counted))

    deployed = strategy.deployed(rows)
    if (now := cases(deployed)) is None or (then := cases(advised)) is None:
        return None
    same_scale = deployed.score_type == advised.score_type == "probability"
    return Impact(
        deployed=now,
        advised=then,
        same_threshold=choice(Prediction(advised.scores, deployed.threshold, "probability") if same_scale else None),
        same_flags=choice(strategy.flagging_as_many(rows, deployed, advised)),
    )
