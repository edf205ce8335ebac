"""What changed, where and why, in a committee's words. Every number comes from a figure that names its rows."""

from collections.abc import Sequence
from datetime import date

from detectors.core.finding import Cause, Finding
from detectors.core.segment import EVERYBODY
from detectors.performance.degradation import Degradation
from monitor.audit.reference.plan import Plan
from monitor.audit.verdict.figures import LikelyCause
from monitor.core.record import Evidence
from monitor.core.words import day_name, listed, metric_name

# Outcomes within this share of the reference's are "as before": half of the limit of calibration.
_AS_BEFORE = 0.12
_OF_METRIC = {
    "precision": "too many of the model's flags have been needless",
    "specificity": "too many of the model's flags have been needless",
    "input_effects": "some inputs have come to mean something else for a patient's risk",
}


def _events(plan: Plan, outcome: str | None) -> str:
    name = outcome or plan.version.outcome.outcome_name
    return f"cases of {name}" if name else "events"


def _against(evidence: Evidence, things: str = "") -> str:
    """As in "36% more events than the model predicts (412, against 302)"."""
    observed, expected = evidence.observed or 0, evidence.expected or 1
    about, side = "about " * evidence.estimated, "more" if observed > expected else "fewer"
    share = " ".join(filter(None, [f"{abs(observed / expected - 1):.0%}", side, things]))
    return f"{share} than the model predicts ({about}{observed:,.0f}, against {expected:,.0f})"


def _of_a_quantity(plan: Plan, test: Degradation, evidence: Evidence) -> str:
    outcome = plan.version.outcome
    name, unit = outcome.outcome_name or "the outcome", f" {outcome.outcome_unit}" if outcome.outcome_unit else ""
    if test.aspect != "level" or evidence.observed is None or evidence.expected is None:
        return f"the model's errors in {name} have been too large"
    gap = evidence.observed - evidence.expected
    return (
        f"{name} has been {float(f'{abs(gap):.2g}'):g}{unit} {'higher' if gap > 0 else 'lower'} than predicted, on "
        f"average ({evidence.observed:.3g}, against {evidence.expected:.3g})"
    )


def _of_the_level(plan: Plan, test: Degradation, evidence: Evidence) -> str:
    events = _events(plan, test.outcome)
    if evidence.followed and evidence.followed.to_horizon < 1:
        return f"the {events} so far point, by the horizon, to {_against(evidence)}"
    season = f", which is too {'many' if test.value > 0 else 'few'} for the season"
    return f"there have been {_against(evidence, events)}{season if plan.reference.caveats.season else ''}"


def _what(plan: Plan, test: Degradation, evidence: Evidence) -> str:
    events, of = _events(plan, test.outcome), f" for {test.outcome}" if test.outcome else ""
    if plan.version.outcome.task == "regression":
        return _of_a_quantity(plan, test, evidence)
    if test.too_weak:
        return f"the model has hardly told patients apart{of}"
    if evidence.segment and test.expected is None and test.metric in plan.version.checks.group_limits:
        return f"the model has broken its limit on {metric_name(test.metric)}"
    if test.aspect == "level":
        side = "low" if test.value > 0 else "high"
        return (
            _of_the_level(plan, test, evidence) if evidence.expected else f"the model's risks{of} have been too {side}"
        )
    if test.aspect == "slope":
        high, low = ("high", "low") if test.value < 1 else ("low", "high")
        return f"the model's high risks{of} have been too {high}, and its low risks too {low}"
    if test.metric == "recall":
        if not (evidence.cases and evidence.reference):
            return f"the model has missed too many {events}"
        now, before = (f"{cases.missed_share:.0%}" for cases in (evidence.cases, evidence.reference))
        return f"the model has missed {now} of {events}, against {before} in the reference"
    otherwise = "has told patients apart less well" if test.aspect == "ranking" else "has broken a limit"
    return _OF_METRIC.get(test.metric, f"the model {otherwise}") + of


def change_in(plan: Plan, test: Degradation, evidence: Evidence) -> str:
    where = f"For {evidence.segment}, since" if evidence.segment else "Since"
    return f"{where} {day_name(evidence.start)}, {_what(plan, test, evidence)}."


def onset_of(test: Degradation, evidence: Evidence, onset: date | None) -> list[str]:
    """Said only where the figures' first day does not say it."""
    if onset is None:
        return [] if test.newly or test.expected is None or not test.shown else ["It was so in the reference too."]
    same = (onset.year, onset.month) == (evidence.start.year, evidence.start.month)
    return [] if same else [f"The outcomes first changed around {onset:%B %Y}."]


def cause_of(plan: Plan, cause: LikelyCause) -> str:
    usual, elsewhere = plan.reference.record.metrics["oe_ratio"].value or 1, cause.elsewhere
    as_before = abs((elsewhere.observed or 0) / (elsewhere.expected or 1) / usual - 1) < _AS_BEFORE
    rest = "it is as before" if as_before else f"there have been {_against(elsewhere)}"
    among = _against(cause.among, _events(plan, None))
    return f"Among patients with {cause.who}, there have been {among}; elsewhere {rest}."


def new_words(findings: Sequence[Finding]) -> list[str]:
    return [
        f"Words that have become common in {finding.subject}: {', '.join(words)}."
        for finding in findings
        if finding.kind == "text" and finding.segment == EVERYBODY and (words := finding.details.get("rose"))
    ]


def of_feeds(faults: Sequence[Finding], since: date | None) -> str:
    """Broken feeds, sites that have stopped sending, and an update that is not live."""
    if any(fault.cause == Cause.NOT_LIVE for fault in faults):
        return "The update is not in the scores that are logged."
    stopped = [f for f in faults if f.cause in (Cause.VOLUME, Cause.LOW_VOLUME) and f.segment != EVERYBODY]
    others = list(dict.fromkeys(fault.subject for fault in faults if fault not in stopped))
    sentences = [f"Few or no rows have come from {listed([str(f.segment) for f in stopped])}."] if stopped else []
    when = f", since about {day_name(since)}" if since else ""
    return " ".join([*sentences, *([f"A feed of data looks broken{when}: {listed(others)}."] if others else [])])


def follow_up(plan: Plan, evidence: Evidence) -> list[str]:
    """For a survival model whose patients have not all reached the horizon."""
    if (followed := evidence.followed) is None or followed.to_horizon == 1:
        return []
    events = "fewer than 11" if followed.events is None else f"{followed.events:,}"
    return [
        f"The model's risks are for {plan.version.outcome.horizon_days:,.0f} days. So far a typical patient has been "
        f"followed for {followed.days:,} days, {followed.to_horizon:.0%} could have reached the horizon, and {events} "
        "have had the event. The verdict is of that time only; figures at the horizon are extrapolated."
    ]
