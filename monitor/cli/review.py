"""driftrounds review: plan, sample, status and agreement."""

import json
import math
from datetime import UTC, date, datetime
from pathlib import Path

import numpy as np
import pandas as pd

from detectors.core.finding import Cause
from detectors.paired.agreement import kappa
from detectors.performance.power import cases_to_see_drop
from monitor.audit.decide.reviewed import BATCH
from monitor.audit.evidence.pools import ENOUGH_EVENTS
from monitor.audit.history.versions import VersionHistory
from monitor.audit.reference.plan import Plan
from monitor.audit.reference.power import labels_to_keep
from monitor.cli.terminal import say
from monitor.config import Config, Model
from monitor.core.errors import InputError
from monitor.core.levels import merged
from monitor.core.output import make_folder, write_new
from monitor.core.periods import DAY, period_of
from monitor.core.record import Metric
from monitor.core.words import interval, metric_name, sentence_case
from monitor.jobs.recording import dry_run
from monitor.jobs.review_sample import Unreviewed, draw_worksheet, span_to_review, unreviewed
from monitor.jobs.review_status import review_status
from monitor.prepare.parsing.words import is_yes_or_no, read_levels, read_yes_no
from monitor.prepare.reader import Reader
from monitor.sources.files.formats import read_files
from monitor.sources.table import Request
from monitor.tasks import task_of

# The metric's denominator, and the rate that gives its share of all rows.
_DENOMINATORS = {"recall": "events", "specificity": "non-events", "precision": "flagged cases"}


def current_plan(config: Config, name: str) -> Plan | Unreviewed:
    """The plan of a model's audits or, if its reference has yet to be reviewed, what is known without labels."""
    run = dry_run(config, model := config.model(name))
    version = model.version_on(run.now.date())
    try:
        return VersionHistory(run, version).plan()[0]
    except InputError:
        if version.outcome.reviews and (found := unreviewed(Reader.open(version, task_of(version), run.now))):
            return found
        raise


def _say_first_review(reference: Unreviewed, event_rate: float | None) -> None:
    rate = reference.expected_rate if event_rate is None else event_rate
    say(f"The reference ({reference.span}) has {reference.rows:,} rows, and has yet to be reviewed.")
    if rate is None or not 0 < rate < 1:
        raise InputError("To size its review, give --rate: the share of rows with the outcome, between 0 and 1.")
    if event_rate is None:
        say(f"Going by the model's scores, {rate:.1%} of them are events. If you know better, give --rate.")
    size, noun = math.ceil(ENOUGH_EVENTS / min(rate, 1 - rate)), "events" if rate <= 0.5 else "non-events"
    if size > reference.rows:
        say(f"They hold under {ENOUGH_EVENTS} {noun}, so review them all. A longer reference would see more.")
    else:
        say(f"Review {size:,} random rows, to hold {ENOUGH_EVENTS} {noun}.")
    say(f"Draw them with review sample --window {reference.span.start} --size {min(size, reference.rows)}")
    say("Once they are filled in, this command sizes the review of each later window.")


def _say_size(lead: str, cases: int | None, share: float, metric: str) -> None:
    if cases is None:
        say(f"{lead}: no number is enough, because the reference has too few {_DENOMINATORS[metric]}.")
    else:
        say(f"{lead}: {math.ceil(cases / share):,} random rows, to hold {cases:,} {_DENOMINATORS[metric]}.")


def run_plan(
    plan: Plan | Unreviewed | None, metric: str, drop: float, power: float, baseline: float | None, rate: float | None
) -> None:
    """Print the rows to review. `rate` is the flag rate for precision, and otherwise the event rate."""
    if isinstance(plan, Unreviewed):
        _say_first_review(plan, None if metric == "precision" else rate)
        if baseline is None:
            return
        rate, plan = rate or (None if metric == "precision" else plan.expected_rate), None
    if plan:
        known = {name: figure.value for name, figure in plan.reference.record.metrics.items()}
        baseline = baseline or known.get(metric)
        rate = rate or known.get("flag_rate" if metric == "precision" else "event_rate")
    if baseline is None or rate is None:
        raise InputError("Give a configuration and a binary model, or both --baseline and --rate.")
    if not (0 < drop < baseline <= 1 and 0 < rate < 1):
        raise InputError(
            "--baseline, --drop and --rate are shares between 0 and 1, and the drop is below the baseline."
        )
    share, after = 1 - rate if metric == "specificity" else rate, baseline - drop
    say(f"To see {metric} fall from {baseline:.2f} to {after:.2f}, with {power:.0%} power:")
    _say_size("  In each of two periods, at p < 0.05", cases_to_see_drop(baseline, after, power=power), share, metric)
    if plan:
        size = plan.reference.flow.labelled_patients * share
        _say_size(
            "  Against your reference, at p < 0.05",
            cases_to_see_drop(baseline, after, size, power=power),
            share,
            metric,
        )
        if plan.reference.reviewed:
            say(f"A stratified sample needs far fewer. Review batches of {BATCH} until review status decides.")
        elif total := labels_to_keep(plan):
            say(
                f"For an audit to rule out degradation and say keep: {total:,} random rows, "
                "which may span several windows."
            )
        else:
            say("For an audit to rule out degradation and say keep, the reference needs more labels.")


def _day_to_review(config: Config, model: Model) -> date:
    """One in the window for which a review has been asked between audits, or else in the last that has matured."""
    run = dry_run(config, model)
    if (check := run.ledger.between.interim) and any(a.finding.cause == Cause.REVIEW_DUE for a in check.interim.alerts):
        return check.interim.through
    return period_of((run.now - model.versions[0].outcome.label_delay).date(), model.schedule.window).start - DAY


def run_status(config: Config, name: str, day: date | None, *, as_json: bool) -> None:
    model = config.model(name)
    version = model.version_on(day := day or _day_to_review(config, model))
    if not version.outcome.reviews:
        raise InputError(f'{name} has no reviews. Say where its worksheets are, as in reviews = "reviews/*.csv".')
    status = review_status(dry_run(config, model), version, day)
    window = status.window
    if as_json:
        span, figures = window.span.model_dump(mode="json"), {k: v.model_dump() for k, v in window.metrics.items()}
        result = {"result": status.result, "next_batch": status.next_batch, "reason": status.reason}
        print(json.dumps(result | {"window": span, "reviewed": window.counts.labelled, "metrics": figures}))
        return
    say(f"{name}, {window.span}: {status.result}. {status.reason}")
    for metric in ("recall", "precision", "specificity", "proxy_sensitivity", "proxy_specificity"):
        if (figure := window.metrics.get(metric)) and figure.value is not None:
            say(f"  {sentence_case(metric_name(metric))}: {interval(figure)}")
    if status.next_batch:
        say(f"Draw the next batch with review sample --window {day} --size {status.next_batch} --stratified")


def run_sample(
    config: Config, name: str, day: date | None, size: int, out: Path, *, stratified: bool | None, seed: int
) -> None:
    model = config.model(name)
    now = model.schedule.local(datetime.now(UTC))
    version = model.version_on(now.date())
    # The reference of the version in use may lie in the time of an earlier one.
    if not (day and version.periods.reference.overlaps(period_of(day, "day"))):
        day = day or _day_to_review(config, model)
        version = model.version_on(day)
    stratified = bool(version.outcome.proxy_label) if stratified is None else stratified
    span = span_to_review(version.periods, day)
    if span == version.periods.reference:
        seed += (day - span.start).days  # So a worksheet for each of its quarters is not the same one four times.
    worksheet, drawn, total = draw_worksheet(
        Reader.open(version, task_of(version), now), span, size, stratified=stratified, seed=seed
    )
    make_folder(out.parent)
    write_new(out, worksheet, private=True)
    say(f"Drew {drawn:,} of {total:,} unlabelled rows from {span} into {out}. It holds patient data.")
    say(f"Fill in {', '.join(version.outcome.columns)}, and keep the file where the model's reviews setting finds it.")
    if stratified:
        say("Hide the last column from reviewers: a row's weight shows how the model scored it.")


def run_agreement(path: Path, first: str, second: str, *, as_json: bool) -> None:
    table = read_files(str(path), Path(), Request([first, second]))
    if all(is_yes_or_no(table.distinct(column)[1]) for column in (first, second)):
        ratings = np.stack([read_yes_no(table, column) for column in (first, second)])
    else:
        both = pd.api.types.union_categoricals([read_levels(table, column, ()) for column in (first, second)])
        codes = merged(both, {}).codes.reshape(2, -1)
        ratings = np.where(codes < 0, np.nan, codes)
    a, b = ratings[:, np.isfinite(ratings).all(axis=0)]
    result = Metric.of(kappa(a, b))
    if as_json:
        print(json.dumps({"rated_twice": len(a), "agreed": int((a == b).sum()), "kappa": result.model_dump()}))
    elif result.value is None:
        say(f"Kappa cannot be computed: {result.reason}.")
    else:
        say(f"The reviewers agree on {(a == b).sum():,} of {len(a):,} cases. Kappa is {interval(result)}.")
