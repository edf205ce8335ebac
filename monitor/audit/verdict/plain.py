"""The advice in a committee's words: what to do, what changed, and what the update costs."""

from collections.abc import Mapping, Sequence
from datetime import date

from detectors.paired.difference import Difference
from detectors.performance.degradation import Degradation
from monitor.audit.decide.summary import WindowSummary
from monitor.audit.reference.plan import Plan
from monitor.core.record import LINEAR_BASELINE, Action, Comparison, Impact, Metrics, Plain, Recommendation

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
_AT_THRESHOLD = ("recall", "specificity")
# The baseline matches the model if it is no further behind: in AUROC, in a rate, or as a share of the RMSE.
_MATCHES = 0.01


def change_in(plan: Plan, test: Degradation, since: date | None, where: str = "") -> str:
    """One degradation as a sentence. Without a day, it was so in the reference too."""
    name = test.outcome or plan.version.outcome.outcome_name
    cases = f"cases of {name}" if name else "events"
    if test.ratio is not None:
        side = "more" if test.ratio > 1 else "fewer"
        what = f"there have been {abs(test.ratio - 1):.0%} {side} {cases} than the model predicts"
    elif test.aspect == "slope":
        high, low = ("high", "low") if test.value < 1 else ("low", "high")
        what = f"the model's high risks have been too {high}, and its low risks too {low}"
    elif test.too_weak:
        what = "the model has hardly told patients apart"
    else:
        what = {
            "recall": f"the model has missed too many {cases}",
            "precision": "too many of the model's flags have been needless",
            "specificity": "too many of the model's flags have been needless",
            "input_effects": "some inputs have come to mean something else for a patient's risk",
        }.get(
            test.metric,
            "the model has told patients apart less well"
            if test.aspect == "ranking"
            else "the model's errors have been too large",
        )
    return f"{f'Since {since:%B %Y}' if since else 'From the start'}, {what}{where}."


def _more(count: int, things: str) -> str:
    things = things.removesuffix("s") if abs(count) == 1 else things
    return f"{abs(count)} {'more' if count > 0 else 'fewer'} {things}" if count else f"as many {things}"


def _cost(impact: Impact | None, comparison: Comparison | None) -> str | None:
    sentences = []
    if impact:
        missed, needless = (
            getattr(impact.advised, count) - getattr(impact.deployed, count) for count in ("missed", "false_flags")
        )
        sentences.append(
            f"Per 1,000 patients, the update means {_more(missed, 'missed cases')} and "
            f"{_more(needless, 'needless flags')}."
        )
    groups = comparison.subgroups if comparison else []
    missing = [
        (recall.value, group) for group in groups if (recall := group.differences.get("recall")) and recall.high < 0
    ]
    worse = [group for group in groups if _lead(group.differences) < 0]
    if missing:
        fall, group = min(missing, key=lambda pair: pair[0])
        sentences.append(
            f"{group.segment} loses most: {-100 * fall:.0f} more of every 100 of its cases would be missed."
        )
    elif worse:
        sentences.append(f"{worse[0].segment} loses: its predictions would be less accurate.")
    elif groups:
        sentences.append("No group is shown to lose.")
    return " ".join(sentences) or None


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


def _per_stay(metrics: Metrics, name: str | None) -> list[str]:
    recall, lead, burden = (
        metric.value if (metric := metrics.get(key)) else None
        for key in ("stay_recall", "lead_time_hours", "alerts_per_100_days")
    )
    if recall is None:
        return []
    ahead = "" if lead is None else f", a median of {lead:.0f} hours ahead"
    cost = "" if burden is None else f", for {burden:.0f} alerts per 100 patient-days"
    return [f"It warns in time of {recall:.0%} of stays with {name or 'the event'}{ahead}{cost}."]


def _notes(plan: Plan, window: WindowSummary) -> list[str]:
    notes = _per_stay(window.metrics, plan.version.outcome.outcome_name)
    notes += filter(None, [plan.reference.caveats.season])
    threshold, precision = plan.baseline.traits.threshold, window.metrics.get("precision")
    # A threshold of risk says how many needless flags a true one is worth. Net benefit is negative below it.
    if "oe_ratio" in window.metrics and threshold and precision and precision.high and precision.high < threshold:
        notes.append(
            f"By its own threshold the model is worse than flagging nobody: {precision.value:.0%} of its flags are "
            f"true, where a threshold of {threshold:.0%} asks for at least that many."
        )
    simple = "A plain linear model" if plan.version.outcome.task == "regression" else "Plain logistic regression"
    for shadow in window.shadows:
        is_baseline = shadow.candidate == LINEAR_BASELINE
        if (is_baseline or _lead(shadow.differences) > 0) and (standing := _standing(shadow)):
            rival = simple if is_baseline else f"The shadow model {shadow.candidate}"
            notes.append(f"{rival} {standing} on the same patients.")
    return notes


def in_plain_words(
    plan: Plan, window: WindowSummary, advice: Recommendation, comparisons: Sequence[Comparison] = ()
) -> Recommendation:
    """The advice with its plain words. It keeps any account of the change that it has."""
    chosen = next((comparison for comparison in comparisons if comparison.candidate == advice.candidate), None)
    plain = Plain(
        advice=_BY_CANDIDATE.get(advice.candidate or "", _ADVICE[advice.action]),
        change=advice.plain.change if advice.plain else None,
        cost=_cost(advice.impact, chosen) if advice.candidate else None,
        notes=_notes(plan, window),
    )
    return advice.model_copy(update={"plain": plain})


def with_change(advice: Recommendation, change: str) -> Recommendation:
    return advice.model_copy(update={"plain": Plain(advice=_ADVICE[advice.action], change=change)})
