"""The one name and the one explanation of each term that readers meet."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date

from detectors.core.disclosure import MIN_PATIENTS
from detectors.core.finding import Finding, Kind, Status
from detectors.core.shares import percent
from detectors.paired.difference import Difference
from monitor.core.periods import Span
from monitor.core.record import Action, Cases, Evidence, Impact, Metric, Metrics, Recommendation, Treatment

# Name, then meaning.
METRICS = {
    "auroc": ("AUROC", "How well it ranks patients: 0.5 is a coin toss, 1 is perfect."),
    "c_index": ("C-index", "Of two patients, how often the one whose event came first scored higher."),
    "auprc": ("AUPRC", "Average precision over all thresholds. It follows the event rate."),
    "precision": ("precision", "Of those flagged, the share who had the event (PPV)."),
    "recall": ("recall", "Of those who had the event, the share flagged (sensitivity)."),
    "specificity": ("specificity", "Of those without the event, the share not flagged."),
    "f1": ("F1", "A balance of precision and recall: 1 is perfect."),
    "brier": ("Brier score", "Mean squared error of the risks: lower is better."),
    "log_loss": ("log loss", "A penalty for confident mistakes: lower is better."),
    "oe_ratio": ("observed / expected", "Events that happened over events predicted: 1 is right."),
    "calibration_intercept": ("calibration intercept", "0 is right; above 0, risks are too low."),
    "calibration_slope": ("calibration slope", "1 is right; below 1, risks are too extreme."),
    "ici": ("ICI", "The average gap between predicted and true risk: 0 is right."),
    "event_rate": ("event rate", "The share of cases with the event."),
    "flag_rate": ("flag rate", "The share of cases at or above the threshold."),
    "proxy_sensitivity": (
        "sensitivity of the proxy",
        "Of those with the event, the share that the proxy calls events.",
    ),
    "proxy_specificity": ("specificity of the proxy", "Of those without it, the share that the proxy does not."),
    "stay_auroc": ("AUROC per stay", "How well each stay's highest score ranks the stays."),
    "stay_recall": ("recall per stay", "Of stays with the event, the share flagged within the horizon before it."),
    "stay_specificity": ("specificity per stay", "Of stays without the event, the share never flagged."),
    "lead_time_hours": ("lead time in hours", "The median time from a stay's first flag to its event."),
    "alerts_per_100_days": ("alerts per 100 patient-days", "A run of flags in one stay counts as one alert."),
    "macro_auroc": ("macro AUROC", "The mean AUROC over classes or labels: 0.5 is a coin toss, 1 is perfect."),
    "micro_f1": ("micro F1", "A balance of precision and recall over all classes or labels: 1 is perfect."),
    "accuracy": ("accuracy", "The share of cases whose most likely class was the true one."),
    "kappa": ("kappa", "Agreement beyond chance: 0 is none, 1 is perfect. For ordered classes a near miss counts."),
    "mae": ("MAE", "The mean size of the error: lower is better."),
    "rmse": ("RMSE", "Like MAE, but large errors count for more."),
    "bias": ("bias", "The mean of predicted less observed: 0 is right."),
    "discrimination": ("discrimination", "AUROC against the reference's, whatever the case mix."),
    "input_effects": ("effects of the inputs", "How far inputs move a typical patient's odds beyond the score."),
    "error_rate": ("error rate", "The share of cases, or the number of labels a case, that it gets wrong."),
    "mse": ("mean squared error", "The square of RMSE: lower is better."),
    "npv": ("NPV", "Of those not flagged, the share who did not have the event."),
    "number_needed_to_evaluate": ("number needed to evaluate", "The flags that it takes to find one event."),
    "net_benefit": ("net benefit", "True alerts per case, less false ones weighted by the threshold."),
}
ACTIONS: dict[Action, tuple[str, str]] = {
    "keep": ("Keep", "The outcomes rule out serious degradation."),
    "recalibrate": ("Recalibrate", "Keep the model, and correct its risks or move its threshold."),
    "refit": ("Refit", "Fit the model's effects again, or revise them on top of its score."),
    "retrain": ("Retrain", "Build a new model."),
    "investigate": ("Investigate", "A person must look first: a feed broke, or no update fixes the degradation."),
    "insufficient_evidence": ("Insufficient evidence", "Degradation is neither shown nor ruled out."),
}

# Symbol, name and meaning.
STATUSES: dict[Status, tuple[str, str, str]] = {
    "alert": ("\u25b2", "Alert", "real and large."),
    "watch": ("\u25cf", "Watch", "real but small, or early."),
    "ok": ("\u2713", "OK", "no change seen."),
    "not_evaluable": ("\u2013", "Not checked", "too little data."),
}

KINDS: dict[Kind, str] = {
    "feature": "Values of an input",
    "missingness": "Missing values",
    "text": "Wording of a text",
    "multivariate": "How inputs move together",
    "score": "The model's scores",
    "label": "Outcomes",
    "concept": "Link between score and outcome",
    "performance": "Performance",
    "subgroup": "Subgroup",
    "fairness": "Gap between groups",
    "quality": "The data feed",
}

LEFT_OUT = {
    "scored_after_event": "they were scored after the event",
    "no_score": "they have no score",
    "broken_feed": "their site's feed was broken",
}

_TESTS = {"sequential": "change-point test", "adwin": "sliding-window test", "pooled": "latest rows together"}


def subject_name(finding: Finding) -> str:
    if finding.kind == "concept":
        return sentence_case(_TESTS.get(finding.subject, finding.subject))
    return (
        sentence_case(metric_name(finding.measure, finding.outcome))
        if finding.kind == "performance"
        else finding.subject
    )


def metric_name(metric: str, outcome: str | None = None) -> str:
    return (METRICS[metric][0] if metric in METRICS else metric) + (f" for {outcome}" if outcome else "")


def sentence_case(text: str) -> str:
    return text[:1].upper() + text[1:]


def day_name(day: date) -> str:
    return f"{day.day} {day:%B %Y}"


def days_name(span: Span) -> str:
    return day_name(span.end) if span.days == 1 else f"{day_name(span.start)} to {day_name(span.end)}"


def listed(names: Sequence[str], most: int = 3) -> str:
    shown = [*names[:most], *([f"{len(names) - most} more"] if len(names) > most else [])]
    return f"{', '.join(shown[:-1])} and {shown[-1]}" if len(shown) > 1 else shown[0]


def count(number: int | None) -> str:
    return f"under {MIN_PATIENTS} patients" if number is None else f"{number:,}"


def interval(metric: Metric | None, digits: int = 2) -> str:
    if metric is None or metric.value is None:
        return "\u2013"
    return f"{metric.value:.{digits}f} ({metric.low:.{digits}f} to {metric.high:.{digits}f})"


def difference(change: Difference, digits: int = 3) -> str:
    return f"{change.value:+.{digits}f} ({change.low:+.{digits}f} to {change.high:+.{digits}f})"


def p_value(p: float) -> str:
    return "< 0.0001" if p < 0.0001 else f"{p:.3g}"


def per_stay(metrics: Metrics, outcome_name: str | None = None) -> list[str]:
    """A sentence on the stays that are warned of, if they have repeated scores."""
    recall, lead, burden = (
        metric.value if (metric := metrics.get(key)) else None
        for key in ("stay_recall", "lead_time_hours", "alerts_per_100_days")
    )
    if recall is None or burden is None:
        return []
    ahead = "" if lead is None else f", a median of {lead:.0f} hours ahead"
    warned = f"It warns in time of {recall:.0%} of stays with {outcome_name or 'the event'}"
    return [f"{warned}{ahead}, for {burden:.0f} alerts per 100 patient-days."]


def treatment_note(treatment: Treatment) -> str:
    """How often flags were acted on, and whose outcomes were judged."""
    if not treatment.untreated_only:
        return "No level of the treatment column plainly means untreated, so every patient is judged."
    if treatment.flags_acted_on is not None:
        others = treatment.unflagged_treated
        rest = "" if others is None else f", and {percent(others)} of unflagged patients were treated"
        shares = f"{percent(treatment.flags_acted_on)} of flags were acted on{rest}."
    elif treatment.treated is not None:
        shares = f"{percent(treatment.treated)} of patients were treated."
    else:
        shares = "The share treated is withheld, since it would describe fewer than 11 patients."
    return f"{shares} The model is judged on the untreated."


# The advice in patients, as the rows of a small table for pages and the terminal.


@dataclass(frozen=True)
class CaseTable:
    """Each row is a name, its cases, and whether it is the advised one."""

    title: str
    unit: str
    rows: list[tuple[str, Cases, bool]]
    whose: str = ""

    @property
    def headings(self) -> list[str]:
        return [f"Per 1,000 {self.unit}{self.whose and f', {self.whose}'}", "Flagged", "Missed", "Needless flags"]


def on_scale(impact: Impact, threshold: float) -> str:
    return f"{impact.scale * threshold:.3g}"


def _impact_rows(impact: Impact) -> list[tuple[str, Cases, bool]]:
    rows = [("In the reference", impact.reference, False)] if impact.reference else []
    rows.append(("Now", impact.deployed, False))
    found, updated = False, "Updated, estimate" if impact.estimated else "Updated"
    for name, choice in {"same threshold": impact.same_threshold, "as many flagged": impact.same_flags}.items():
        if choice:
            advised = not found and choice.model_dump(exclude={"threshold"}) == impact.advised.model_dump()
            rows.append((f"{updated}, {name} (at {on_scale(impact, choice.threshold)})", choice, advised))
            found |= advised
    if not found and impact.advised != impact.deployed:
        rows.append(
            (
                updated + (f" (at {on_scale(impact, impact.threshold)})" if impact.threshold else ""),
                impact.advised,
                True,
            )
        )
    return rows


def _whose(evidence: Evidence | None) -> str:
    return ", ".join(filter(None, [evidence.segment, evidence.outcome])) if evidence else ""


def _rows_of(evidence: Evidence) -> str:
    whose = _whose(evidence)
    counts = f"{count(evidence.size)} {evidence.unit}"
    if evidence.estimated:
        counts += " with a label, weighted to stand for all"
    elif evidence.observed is not None:
        counts += f", {evidence.observed:,.0f} with the outcome"
    days = f"{day_name(evidence.start)} to {day_name(evidence.end)}"
    return f"{f'For {whose}, now' if whose else 'Now'} is {days}: {counts}."


def case_tables(advice: Recommendation) -> list[CaseTable]:
    """That of the headline, and one for each further site, group, class or label. Older audits name no rows."""
    each = [(advice.evidence, advice.impact)] if advice.impact else []
    each += [(e, Impact(reference=e.reference, deployed=e.cases, advised=e.cases)) for e in advice.affected if e.cases]
    return [
        CaseTable(
            _rows_of(evidence) if evidence else "",
            evidence.unit if evidence else "patients",
            _impact_rows(impact),
            _whose(evidence),
        )
        for evidence, impact in each
    ]
