"""The advice in a committee's words: what to do, what the update costs, and what else to know."""

from collections.abc import Mapping, Sequence

from detectors.core.finding import holm
from detectors.paired.difference import Difference
from detectors.performance.degradation import Degradation
from monitor.audit.decide.summary import WindowSummary
from monitor.audit.reference.plan import Plan
from monitor.core.fairness import gap_notes
from monitor.core.record import (
    LINEAR_BASELINE,
    LOWER_IS_BETTER,
    Action,
    Comparison,
    Evidence,
    Impact,
    Plain,
    Recommendation,
)
from monitor.core.words import listed, metric_name, on_scale, per_stay

_ADVICE: dict[Action, str] = {
    "keep": "The model can stay in use as it is.",
    "recalibrate": "Keep the model, but correct its scores.",
    "refit": "The weight that the model gives to each input should be fitted again.",
    "retrain": "The model should be replaced by a new one.",
    "investigate": "Someone must look before the model is trusted or changed.",
    "insufficient_evidence": "It cannot yet be said whether the model is safe to keep.",
}
_BY_CANDIDATE = {
    "threshold": "Keep the model, but move the threshold at which it flags.",
    "recalibrate_site": "Keep the model, but correct its scores at one site.",
}
# By which a rival is better where the difference is positive (1) or negative (-1). The first that both have decides.
_BETTER = {"log_loss": -1, "mse": -1, "auroc": 1, "error_rate": -1}
# The paired difference that says whether a group loses, for each metric that can alert.
_MEASURED_BY = {"discrimination": "auroc", "bias": "mae", "precision": "specificity"}
_MEASURED_BY |= {name: name for name in ("auroc", "recall", "specificity", "mae")}
_AT_THRESHOLD = ("recall", "specificity")
# The baseline matches the model if it is no further behind: in AUROC, in a rate, or as a share of the RMSE.
_MATCHES = 0.01


def advice_of(advice: Recommendation, evidence: Evidence | None) -> str:
    if advice.action == "keep" and evidence and evidence.followed and evidence.followed.to_horizon < 1:
        return "The model can stay in use: it has been right over the follow-up so far."
    return _BY_CANDIDATE.get(advice.candidate or "", _ADVICE[advice.action])


def _more(count: int, things: str) -> str:
    things = things.removesuffix("s") if abs(count) == 1 else things
    return f"{abs(count)} {'more' if count > 0 else 'fewer'} {things}" if count else f"as many {things}"


def _who_loses(comparison: Comparison, degraded: Sequence[Degradation]) -> str | None:
    """In the measure that alerted, or else in the loss; with Holm's adjustment over the groups."""
    measures = [*(_MEASURED_BY.get(test.metric, "") for test in degraded[:1]), *_BETTER, "recall"]
    if not (name := next((name for name in measures if name in comparison.differences), None)):
        return None
    groups = [(str(g.segment), g.differences[name]) for g in comparison.subgroups if name in g.differences]
    adjusted, sign = holm([change.p for _, change in groups]), -1 if name in LOWER_IS_BETTER else 1
    if losers := [
        group for (group, change), p in zip(groups, adjusted, strict=True) if p < 0.05 and sign * change.value < 0
    ]:
        return f"Its {metric_name(name)} would be worse for {listed(losers, 6)}."
    return f"No group is shown to lose, in {metric_name(name)}." if groups else None


def cost(
    impact: Impact | None, evidence: Evidence | None, comparison: Comparison | None, degraded: Sequence[Degradation]
) -> str | None:
    sentences: list[str | None] = []
    if impact and impact.threshold:
        sentences.append(f"Its threshold is {on_scale(impact, impact.threshold)}.")
    if impact and evidence and (impact.advised != impact.deployed or impact.same_flags):
        missed, needless = (
            getattr(impact.advised, count) - getattr(impact.deployed, count) for count in ("missed", "false_flags")
        )
        sentences.append(
            f"Per 1,000 {evidence.unit}, the update means {'about ' * impact.estimated}{_more(missed, 'missed cases')} "
            f"and {_more(needless, 'needless flags')}."
        )
    return " ".join(filter(None, [*sentences, _who_loses(comparison, degraded) if comparison else None])) or None


def _lead(differences: Mapping[str, Difference]) -> int:
    """1 if a rival is clearly better, -1 if it is clearly worse, and 0 otherwise."""
    for name, sign in _BETTER.items():
        if difference := differences.get(name):
            return sign * ((difference.low > 0) - (difference.high < 0))
    return 0


def _standing(comparison: Comparison) -> str | None:
    """How a rival fares, if it matches or beats the deployed model."""
    differences, lead = comparison.differences, _lead(comparison.differences)
    if ranking := differences.get("auroc") or differences.get("macro_auroc"):
        if ranking.value < -_MATCHES:
            return "gives truer risks, though it ranks less well," if lead > 0 else None
        if ranking.low > 0:
            return "is clearly better" if lead > 0 else "ranks clearly better"
        if lead > 0:
            return "ranks as well, and gives truer risks,"
        return "ranks as well, though its risks are less true," if lead else "does as well"
    if lead > 0:
        return "is clearly better"
    if (mse := differences.get("mse")) and (rmse := comparison.baseline_metrics["rmse"].value):
        return "does as well" if mse.value <= 2 * _MATCHES * rmse**2 else None
    errors = differences.get("error_rate")
    shortfalls = (
        [errors.value]
        if errors
        else [-difference.value for difference in map(differences.get, _AT_THRESHOLD) if difference]
    )
    return "does as well" if shortfalls and max(shortfalls) <= _MATCHES else None


def notes(plan: Plan, window: WindowSummary) -> list[str]:
    said = per_stay(window.metrics, plan.version.outcome.outcome_name)
    said += filter(None, [plan.reference.caveats.season])
    said += gap_notes(window.findings)
    threshold, precision = plan.baseline.traits.threshold, window.metrics.get("precision")
    # A threshold of risk says how many needless flags a true one is worth. Net benefit is negative below it.
    gives_risks = "oe_ratio" in window.metrics and window.metrics["oe_ratio"].value is not None
    if gives_risks and threshold and precision and precision.high and precision.high < threshold:
        said.append(
            f"By its own threshold the model is worse than flagging nobody: {precision.value:.0%} of its flags are "
            f"true, where a threshold of {threshold:.0%} asks for at least that many."
        )
    simple = "A plain linear model" if plan.version.outcome.task == "regression" else "Plain logistic regression"
    for shadow in window.shadows:
        is_baseline = shadow.candidate == LINEAR_BASELINE
        if (is_baseline or _lead(shadow.differences) > 0) and (standing := _standing(shadow)):
            rival = simple if is_baseline else f"The shadow model {shadow.candidate}"
            said.append(f"{rival} {standing} on the same patients.")
    return said


def with_change(advice: Recommendation, change: str) -> Recommendation:
    return advice.model_copy(update={"plain": Plain(advice=_ADVICE[advice.action], change=change)})
