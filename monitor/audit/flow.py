"""Faults in the flow of rows and labels: too few, duplicated, or no longer labelled."""

from dataclasses import dataclass

from detectors.core.finding import Check
from detectors.core.patients import MIN_PATIENTS, is_small
from detectors.core.shares import Share
from detectors.data.feed import p_of_fewer, p_of_rise
from monitor.audit.volume import Volume
from monitor.config.outcome import OutcomeSettings
from monitor.config.schedule import PeriodSettings
from monitor.prepare.reader import Window
from monitor.tasks.protocols import Measures

# A cause that alerts, but leaves the inputs fit to judge by.
LABELS = "labels"
_DUPLICATES_EXTRA = 0.05
_LABELS_DRIED = 0.6
# Where a blank means no event, a dead label feed shows only as events vanishing. Elsewhere, all of them must.
_EVENTS_VANISHED = 0.1


def _check(subject: str, cause: str, message: str, p: float, *, broken: bool) -> Check:
    return Check("quality", subject, message, p=p if broken else 1.0, material=broken, details={"cause": cause})


@dataclass(frozen=True)
class FlowWatch:
    """The reference's flow of rows and labels."""

    volume: Volume
    duplicates: Share
    coinciding: float
    """The part of `duplicates` that chance explains."""
    copied: Share
    unlabelled: Share
    support: int
    labelled_patients: int

    @classmethod
    def fit(cls, periods: PeriodSettings, measures: Measures, reference: Window) -> "FlowWatch":
        rows = reference.rows.without_features()
        labelled, duplicates = rows.labelled(), Share.of(reference.repeats.repeated, rows.patients).coarsened()
        return cls(
            Volume.fit(periods, reference),
            duplicates,
            0.0 if duplicates.withheld else round(reference.repeats.by_chance, 2),
            Share.of(reference.repeats.copied, rows.patients).coarsened(),
            Share.of(~rows.has_label[reference.mature], rows.patients[reference.mature]).coarsened(),
            measures.support(labelled),
            labelled.patients.count,
        )

    def checks(self, window: Window, outcome: OutcomeSettings, measures: Measures) -> list[Check]:
        volume = self.volume.check(window.size, window.span.days, few=is_small(window.rows.patients.count))
        return [volume, self._duplicates(window), self._labels(window, outcome, measures)]

    def _duplicates(self, window: Window) -> Check:
        if window.rows.patients.count < MIN_PATIENTS:
            return Check("quality", "duplicates", f"The window has fewer than {MIN_PATIENTS} patients.")
        repeats, patients = window.repeats, window.rows.patients
        share, copied = Share.of(repeats.repeated, patients), Share.of(repeats.copied, patients)
        # With coarse columns, rows coincide by chance: more often as volume grows, or as scores become fewer.
        growth = max(1.0, window.size / window.span.days / self.volume.daily_rows)
        by_volume = 1 - (1 - self.duplicates.value) ** (1.5 * growth)
        by_values = repeats.by_chance + max(0.0, self.duplicates.value - self.coinciding)
        expected = min(1.0, max(by_volume, by_values))
        rises = [(Share(expected, self.duplicates.effective, withheld=False), share), (self.copied, copied)]
        tests = [p_of_rise(before, now) for before, now in rises if now.value > before.value + _DUPLICATES_EXTRA]
        message = f"Rows that repeat another: {share}, against {self.duplicates} in the reference."
        if tests:
            message += " Likely cause: an export loaded twice, or a join that multiplies rows."
        elif share.value > self.duplicates.value + _DUPLICATES_EXTRA:
            message += " With such coarse columns, chance explains that."
        return _check("duplicates", "duplicates", message, min(tests, default=1.0), broken=bool(tests))

    def _labels(self, window: Window, outcome: OutcomeSettings, measures: Measures) -> Check:
        mature = window.rows.without_features()[window.mature]
        if outcome.reviews:
            return Check("quality", LABELS, "Labels come from reviewed samples, so most rows are expected to lack one.")
        if mature.patients.count < MIN_PATIENTS:
            return Check("quality", LABELS, f"Fewer than {MIN_PATIENTS} patients have mature rows.")
        share = Share.of(~mature.has_label, mature.patients)
        message = f"Mature rows without a label: {share}, against {self.unlabelled} in the reference."
        p, broken = p_of_rise(self.unlabelled, share), 1 - share.value < _LABELS_DRIED * (1 - self.unlabelled.value)
        if not broken and len(labelled := mature.with_outcomes()):
            seen, patients = measures.support(labelled), labelled.patients.count
            floor = _EVENTS_VANISHED * self.support / self.labelled_patients * (outcome.blank_label == "negative")
            if broken := seen / patients <= floor:
                message = "Nearly every patient now has the same outcome, as if a default were written in its place."
                p = p_of_fewer(seen, patients, self.support, self.labelled_patients)
        if broken:
            message += " Likely cause: outcomes no longer reach the export, or label_delay is too short."
        return _check(LABELS, LABELS, message, p, broken=broken)
