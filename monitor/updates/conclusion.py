"""A study's result in plain words."""

from collections.abc import Mapping, Sequence

from detectors.performance.degradation import Degradation
from monitor.core.record import LOWER_IS_BETTER, Comparison, Study, Trial
from monitor.core.words import metric_name
from monitor.updates.choosing import MAY_PASS
from monitor.updates.strategy import Gate

TOO_EARLY = "It may be a passing wave, so no update is advised unless it outlasts three months."
_NONE_PAYS = "No update is forecast to pay over the coming year."


def _what_stays_lost(degradations: Sequence[Degradation], winner: Trial, comparison: Comparison) -> list[str]:
    """Each degradation as it would be with the gain seen on the latest rows. A fitted update fixes calibration."""
    sentences = []
    ranking = [
        metric_name(*test.measure)
        for test in degradations
        if test.aspect == "ranking" and (test.outcome or test.metric not in comparison.metrics)
    ]
    if ranking and winner.action == "recalibrate":
        sentences.append(f"it cannot change the {', '.join(ranking[:3])}")
    for test in [test for test in degradations if not test.outcome]:
        before, after = (side.get(test.metric) for side in (comparison.baseline_metrics, comparison.metrics))
        if before is None or after is None or before.value is None or after.value is None:
            continue
        expected = test.value + after.value - before.value
        if (expected - test.limit) * (test.value - test.limit) > 0:
            goal = f"the limit of {test.limit:g}" if test.expected is None else f"the {test.expected:.2f} expected"
            sentences.append(f"{metric_name(test.metric)} stays near {expected:.2f}, against {goal}")
    return [f"It fixes only part: {'; '.join(sentences)}."] if sentences else []


def _share_by_recalibrating(tried: Sequence[Trial], winner: Trial) -> str:
    if not (gains := [trial.gain or 0.0 for trial in tried if trial.action == "recalibrate"]) or not winner.gain:
        return ""
    share = max(gains) / winner.gain
    return (
        f"Recalibrating gives {share:.0%} of the gain to be had. " if share >= 0.01 else "Recalibrating does not help. "
    )


def _gain(comparison: Comparison, criterion: str) -> str:
    name = next((name for name, metric in comparison.baseline_metrics.items() if metric.value is not None), "")
    before, after = (side[name].value if name else None for side in (comparison.baseline_metrics, comparison.metrics))
    if (
        before is None
        or after is None
        or (round(after, 2) - round(before, 2)) * (-1 if name in LOWER_IS_BETTER else 1) <= 0
    ):
        return f", by {criterion.removeprefix('1 - ')}"
    return f": {metric_name(name)} {after:.2f} against {before:.2f}"


def _for_winner(study: Study, winner: Trial, comparison: Comparison, gates: Mapping[str, Gate]) -> list[str]:
    tried = [trial for trial in study.trials if trial.loss is not None]
    if winner.parameters.keys() == {"threshold"} and winner.action == "recalibrate":
        sentences = ["Moving the threshold helps."]
    elif winner.action == "recalibrate":
        fits = [trial.gain or 0.0 for trial in tried if trial.action in ("refit", "retrain") and len(gates) == 1]
        refit = (
            f", and a refit is {'no' if max(fits) <= (winner.gain or 0.0) else 'not clearly'} better" if fits else ""
        )
        sentences = [f"{winner.description} helps{refit}."]
    else:
        lead = _share_by_recalibrating(tried, winner)
        gain = _gain(comparison, study.criterion)
        sentences = [f"{lead}{winner.description} did better on the latest rows{gain}."]
    return sentences


def conclude(
    study: Study,
    comparisons: Sequence[Comparison],
    gates: Mapping[str, Gate],
    degradations: Sequence[Degradation],
    *,
    has_features: bool,
    surrogate: bool,
) -> str:
    if not degradations and not study.winner:
        return "No degradation was found for the model as a whole, so these comparisons are for information."
    described = {trial.candidate: trial.description for trial in study.trials if trial.loss is not None}
    failures = [
        f"{described[name]} looked promising, but {gate.why_not}." for name, gate in gates.items() if not gate.passed
    ]
    if winner := study.winning_trial:
        comparison = next(comparison for comparison in comparisons if comparison.candidate == winner.candidate)
        sentences = [
            *_for_winner(study, winner, comparison, gates),
            *([f"The model itself was not available, so its owner must {winner.action} it."] if surrogate else []),
            *_what_stays_lost(degradations, winner, comparison),
            *failures,
        ]
    else:
        untried = not described and study.labels_needed
        if any(trial.lost == MAY_PASS for trial in study.trials) and not failures:
            return TOO_EARLY
        none = "There are too few events since the change to try an update." if untried else _NONE_PAYS
        sentences = failures or [none]
        if study.labels_needed:
            sentences.append(f"About {study.labels_needed:,} more labelled rows are needed.")
        if not has_features:
            sentences.append("Only its scores are available here, so take this evidence to the model's maker.")
    if study.available > study.rows:
        sentences.append(f"Updates were tried on a sample of {study.rows:,} of {study.available:,} rows.")
    return " ".join(sentences)
