"""The Prometheus series. They are the current state, read from the store; what is unknown is left out."""

import logging
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import wait
from datetime import UTC, date, datetime

from prometheus_client import CollectorRegistry, Metric, generate_latest

from detectors.core.finding import Finding
from monitor.alerts.delivery import in_background
from monitor.alerts.receivers import all_destinations, problems_by_model
from monitor.core.errors import StoreError, describe
from monitor.core.fairness import FAIRNESS_METRICS, disparities
from monitor.core.logs import log
from monitor.core.periods import DAY
from monitor.core.record import ACTIONS, DRIFT_KINDS, Audit, Metrics, Subgroup
from monitor.core.state import Interim, ModelState
from monitor.core.version import __version__
from monitor.service.overview import ModelStatus, Overview
from monitor.store import incidents, outbox, reading, writing

SERIES = {
    "build_info": "The version of driftrounds.",
    "store_up": "1 if the store could be read and written in time for this scrape.",
    "recommendation": "1 for the model's current advice, 0 for the others.",
    "recommendation_provisional": "1 if the current advice is from an interim check.",
    "awaiting_evidence": "1 while earlier advice to act, or alerts (action none), await evidence of health.",
    "decision": "1 while the committee's decisions cover every open alert.",
    "model_version": "The version of the model that is in use, from 1.",
    "performance": "A metric in the latest window that has metrics.",
    "performance_lower": "The lower bound of the metric's 95% interval.",
    "performance_upper": "The upper bound of the metric's 95% interval.",
    "reference_performance": "A metric in the reference.",
    "expected_performance": "A metric as expected from the latest scores alone; blind to concept drift.",
    "subgroup_performance": "A metric within a subgroup.",
    "group_ratio": "A group's metric over its column's largest group's; of the reference until a window has metrics.",
    "group_ratio_lower": "The lower bound of that ratio's 95% interval.",
    "group_ratio_upper": "The upper bound of that ratio's 95% interval.",
    "finding_status": "A check's status: 0 ok, 1 watch, 2 alert. Absent if it could not be evaluated.",
    "drift": "The size of a change in the latest window: KS distance, Cohen's h, change of correlation, or AUROC.",
    "open_alerts": "Open alerts, by kind. Benign drift is not among them.",
    "mcnemar_p_value": "McNemar's p for a candidate against the deployed model.",
    "window_rows": "Rows in the latest window.",
    "label_coverage_ratio": "The share of the latest window's mature rows that have a label.",
    "flags_acted_on_ratio": "The share of the latest window's flagged patients who were treated.",
    "window_end_timestamp_seconds": "The last day of the latest window.",
    "last_row_timestamp_seconds": "The day of the newest row at the last interim check or audit.",
    "source_stops_timestamp_seconds": "The day from which the source counts as stopped, if no newer row has come.",
    "source_stopped": "1 if the source has stopped giving rows.",
    "vanished_periods": "Audited periods whose rows the source has lost.",
    "aged_out_before_timestamp_seconds": "The day before which a rolling source no longer keeps rows.",
    "last_success_timestamp_seconds": "When the last successful audit began.",
    "next_audit_timestamp_seconds": "When the next audit is due.",
    "last_look_timestamp_seconds": "When the last successful interim check or audit began.",
    "next_look_timestamp_seconds": "When the next interim check is due.",
    "interim_through_timestamp_seconds": "The last day of the rows that the last interim check covered.",
    "interim_rows": "Rows in the open window so far.",
    "interim_labelled_rows": "Rows with a mature label in the open window so far.",
    "interim_performance": "A metric in the open window so far. Provisional.",
    "interim_performance_lower": "The lower bound of the provisional metric's 95% interval.",
    "interim_performance_upper": "The upper bound of the provisional metric's 95% interval.",
    "interim_finding_status": "A check's status at the last interim check: 0 ok, 1 watch, 2 alert.",
    "interim_drift": "The size of a change in the latest days.",
    "interim_alerts": "The open alerts that an interim check raised.",
    "metrics_file_timestamp_seconds": "When the audit command wrote this file.",
    "audit_failures": "Audits that have failed.",
    "audit_failures_in_a_row": "Audits that have failed since the last success.",
    "open_incidents": "Incidents that are not resolved.",
    "undelivered_messages": "Messages that have not reached every destination.",
    "unusable_destinations": "The model's alert destinations that are unset or are not valid URLs.",
}
# How long a scrape waits for the store.
_STORE_SECONDS = 1.2
_COUNTERS = {"audit_failures"}
_STATUS = {"ok": 0, "watch": 1, "alert": 2}
# These bound a model's series however many columns and levels it has. The worst findings are kept.
MAX_FINDINGS, MAX_SUBGROUPS, _MAX_LABEL = 300, 40, 120
Sample = tuple[str, dict[str, str], float]


def _seconds(day: date) -> float:
    return datetime.combine(day, datetime.min.time(), UTC).timestamp()


def _metrics(metrics: Metrics, family: str = "performance") -> Iterator[Sample]:
    for name, metric in metrics.items():
        for series, value in (("", metric.value), ("_lower", metric.low), ("_upper", metric.high)):
            if value is not None:
                yield f"{family}{series}", {"metric": name}, value


def _findings(findings: Iterable[Finding]) -> Iterator[Sample]:
    """Of two findings of one check, the later counts."""
    checks = {(f.kind, f.subject): f for f in findings if f.status in _STATUS}
    for finding in sorted(checks.values(), key=lambda finding: -_STATUS[finding.status])[:MAX_FINDINGS]:
        labels = {"kind": finding.kind, "subject": finding.subject}
        yield "finding_status", labels, _STATUS[finding.status]
        if finding.kind in DRIFT_KINDS and finding.effect is not None:
            yield "drift", labels, finding.effect


def _interim(interim: Interim) -> Iterator[Sample]:
    yield "interim_through_timestamp_seconds", {}, _seconds(interim.through)
    for name, rows in (("interim_rows", interim.rows), ("interim_labelled_rows", interim.labelled)):
        if rows is not None:
            yield name, {}, rows
    findings = [*interim.findings, *(alert.finding for alert in interim.alerts)]
    for name, labels, value in (*_metrics(interim.metrics), *_findings(findings)):
        yield f"interim_{name}", labels, value


def _ratios(groups: Sequence[Subgroup]) -> Iterator[Sample]:
    for each in sorted(disparities(groups), key=lambda each: (not each.gaps, -each.group.labelled))[:MAX_SUBGROUPS]:
        ratios = {name: ratio for name in FAIRNESS_METRICS if (ratio := each.ratio(name)).low is not None}
        for series, labels, value in _metrics(ratios, "group_ratio"):
            yield series, {"column": each.group.column, "level": each.group.level} | labels, value


def _performance(audit: Audit) -> Iterator[Sample]:
    yield from _metrics(audit.metrics)
    yield from _ratios(audit.subgroups)
    for group in sorted(audit.subgroups, key=lambda group: -group.labelled)[:MAX_SUBGROUPS]:
        for name, metric in group.metrics.items():
            if metric.value is not None and name in (*audit.key_metrics, "flag_rate"):
                yield (
                    "subgroup_performance",
                    {"column": group.column, "level": group.level, "metric": name},
                    metric.value,
                )
    for comparison in audit.comparisons:
        for name, test in comparison.tests.items():
            for adjustment, p in (("none", test.p), ("holm", test.p_adjusted)):
                yield (
                    "mcnemar_p_value",
                    {"candidate": comparison.candidate, "metric": name, "adjustment": adjustment},
                    p,
                )


def _latest(audit: Audit, state: ModelState) -> Iterator[Sample]:
    if audit.rows is not None:
        yield "window_rows", {}, audit.rows
    yield "window_end_timestamp_seconds", {}, _seconds(audit.window.end)
    if audit.mature and audit.labelled is not None:
        yield "label_coverage_ratio", {}, audit.labelled / audit.mature
    if audit.treatment and audit.treatment.flags_acted_on is not None:
        yield "flags_acted_on_ratio", {}, audit.treatment.flags_acted_on
    for name, metric in audit.reference.metrics.items():
        if metric.value is not None:
            yield "reference_performance", {"metric": name}, metric.value
    for name, value in audit.expected.items():
        yield "expected_performance", {"metric": name}, value
    yield from _findings([*audit.findings, *(alert.finding for alert in state.alerts if not alert.interim)])


def _state(state: ModelState) -> Iterator[Sample]:
    yield "model_version", {}, state.version
    yield "source_stopped", {}, state.source_stopped
    yield "vanished_periods", {}, len(state.vanished)
    if state.aged_out_before:
        yield "aged_out_before_timestamp_seconds", {}, _seconds(state.aged_out_before)
    if state.decision:
        yield "decision", {"decision": state.decision.decision}, 1
    if state.awaiting:
        yield "awaiting_evidence", {"action": state.awaiting.action or "none"}, 1
    if state.last_row:
        yield "last_row_timestamp_seconds", {}, _seconds(state.last_row)
    if state.stops_after and state.stops_after < date.max:
        yield "source_stops_timestamp_seconds", {}, _seconds(state.stops_after + DAY)
    if state.interim:
        yield "interim_alerts", {}, sum(alert.interim for alert in state.alerts)
        yield from _interim(state.interim)
    if state.action:
        yield "recommendation_provisional", {}, state.provisional
    advice = "insufficient_evidence" if state.awaiting and state.action == "keep" else state.action
    for action in ACTIONS if advice else ():
        yield "recommendation", {"action": action}, action == advice
    if state.failed_limits:
        yield "open_alerts", {"kind": "validation"}, len(state.failed_limits)
    for kind in sorted({alert.finding.kind for alert in state.alerts}):
        yield "open_alerts", {"kind": kind}, sum(alert.finding.kind == kind for alert in state.alerts)


class _Samples:
    def __init__(self, samples: Iterable[Sample], common: dict[str, str]) -> None:
        # Cut labels can coincide, and one repeated series would fail the whole scrape.
        self._unique = {
            (name, tuple((key, text[:_MAX_LABEL]) for key, text in (common | labels).items())): value
            for name, labels, value in samples
        }

    def collect(self) -> Iterable[Metric]:
        families: dict[str, Metric] = {}
        for (name, labels), value in self._unique.items():
            if name not in families:
                families[name] = Metric(
                    f"driftrounds_{name}", SERIES[name], "counter" if name in _COUNTERS else "gauge"
                )
            families[name].add_sample(f"driftrounds_{name}{'_total' * (name in _COUNTERS)}", dict(labels), float(value))
        return families.values()


def _render(samples: Iterable[Sample], **common: str) -> dict[bytes, bytes]:
    """Each family's two header lines, and its samples."""
    registry = CollectorRegistry()
    registry.register(_Samples(samples, common))
    families = (block.split(b"\n", 2) for block in (b"\n" + generate_latest(registry)).split(b"\n# HELP ")[1:])
    return {b"# HELP %s\n%s\n" % (about, kind): lines.rstrip(b"\n") + b"\n" for about, kind, lines in families}


class Gauges:
    """Formatting is most of a scrape's cost, so each model's text is kept until its row in the store changes."""

    def __init__(self, overview: Overview) -> None:
        self.overview, self.store = overview, overview.store
        self._rendered: dict[str, tuple[ModelStatus, dict[bytes, bytes]]] = {}
        self._shared: dict[bytes, bytes] = {}
        self._error: str | None = None
        self._starting = threading.Lock()
        self._refresh, self._deadline = in_background(self._try_store), 0.0
        wait([self._refresh])  # So that there is a last known state from the first scrape on.

    def _model(self, status: ModelStatus) -> Iterator[Sample]:
        if status.next_audit:
            yield "next_audit_timestamp_seconds", {}, status.next_audit.timestamp()
        if status.next_interim_check:
            yield "next_look_timestamp_seconds", {}, status.next_interim_check.timestamp()
        if last_run := status.runs.last_look or status.runs.last_success:
            yield "last_look_timestamp_seconds", {}, last_run.timestamp()
        yield "audit_failures", {}, status.runs.failures
        yield "audit_failures_in_a_row", {}, status.runs.failures_in_a_row
        if status.runs.last_success:
            yield "last_success_timestamp_seconds", {}, status.runs.last_success.timestamp()
        if state := status.state:
            yield from _state(state)
            if state.latest and (audit := reading.audit(self.store, status.name, state.latest.start)):
                yield from _latest(audit, state)
            if state.measured and (audit := reading.audit(self.store, status.name, state.measured.start)):
                yield from _performance(audit)
            elif state.local_validation and (results := state.local_validation.results):
                yield from _ratios(results.subgroups)

    def _read(self) -> None:
        for status in self.overview.live():
            if status.name not in self._rendered or self._rendered[status.name][0] is not status:
                self._rendered[status.name] = status, _render(self._model(status), model=status.name)
        shared: list[Sample] = []
        for (model, acknowledged), count in incidents.count_open(self.store).items():
            if model in self.overview.config.models:
                shared.append(("open_incidents", {"model": model, "acknowledged": str(acknowledged).lower()}, count))
        if all_destinations(self.overview.config):
            shared.append(("undelivered_messages", {}, outbox.pending(self.store)))
            for model, problems in problems_by_model(self.overview.config).items():
                shared.append(("unusable_destinations", {"model": model}, len(problems)))
        self._shared = _render(shared)

    def _try_store(self) -> bool:
        try:
            self._read()
            with self.store.transaction() as connection:
                writing.write_probe(connection)
        except Exception as error:
            if self._error != describe(error):
                log("store check failed", logging.ERROR, error=describe(error))
            self._error = describe(error)
        else:
            self._error = None
        return self._error is None

    def refresh(self) -> bool:
        """Read the state again, and say whether the store is up. Callers share one thread, however long it hangs."""
        with self._starting:
            if self._refresh.done():
                self._refresh, self._deadline = in_background(self._try_store), time.monotonic() + _STORE_SECONDS
            refresh, left = self._refresh, self._deadline - time.monotonic()
        return bool(wait([refresh], max(left, 0)).done) and refresh.result()

    def scrape(self) -> bytes:
        """If the store is down, the last known state is served, so that no standing alert seems to resolve."""
        return self._text([("store_up", {}, self.refresh())])

    def for_file(self) -> bytes:
        """The series as they were first read, however long that took, with the time."""
        if not self._refresh.result():
            raise StoreError(f"The metrics file is left as it was. {self._error}")
        return self._text([("store_up", {}, 1), ("metrics_file_timestamp_seconds", {}, time.time())])

    def _text(self, samples: Iterable[Sample]) -> bytes:
        all_samples: list[Sample] = [("build_info", {"version": __version__}, 1), *samples]
        families: dict[bytes, list[bytes]] = {}
        parts = [_render(all_samples), self._shared]
        for part in [*parts, *(text for _, text in list(self._rendered.values()))]:
            for header, lines in part.items():
                families.setdefault(header, [header]).append(lines)
        return b"".join(b"".join(family) for family in families.values())
