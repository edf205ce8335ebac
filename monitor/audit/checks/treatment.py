"""Whom a model singles out, how often a flag was acted on, and what that leaves of the evidence."""

from dataclasses import dataclass

import numpy as np

from detectors.core.arrays import Bools
from detectors.core.disclosure import enough
from detectors.core.shares import MATERIAL_H, Share, p_beyond
from detectors.performance.metrics import FLAG_METRICS, RANKING_METRICS
from detectors.performance.risk_degradation import DISCRIMINATION
from monitor.core.record import Metric, Metrics, Treatment
from monitor.core.rows import ACTED_ON, TREATED, Rows
from monitor.tasks.protocols import Traits

# What cannot be known without the outcomes of flagged patients.
NEED_THE_FLAGGED = frozenset({*FLAG_METRICS, *RANKING_METRICS, DISCRIMINATION})
_NEARLY_ALL = 0.9
# Lenient, since a false finding only has a clinician look before an update.
_ALPHA = 0.05


@dataclass(frozen=True)
class Singled:
    """The rows that a model singles out, and what they and the others are called."""

    rows: Bools
    name: str
    others: str


def flags_of(rows: Rows, traits: Traits) -> Bools | None:
    """The rows with any score at the threshold or above, if the model has one."""
    if traits.threshold is None:
        return None
    flags = rows.scores >= traits.threshold
    return np.asarray(flags.any(axis=1) if flags.ndim == 2 else flags)


def singled_out(rows: Rows, traits: Traits) -> list[Singled]:
    """The flagged rows. Without a threshold: those of each predicted class, or each outer quarter of the scores."""
    if (flags := flags_of(rows, traits)) is not None:
        return [Singled(flags, "flagged patients", "unflagged patients")]
    if not enough(rows.patients.count):
        return []
    if rows.scores.ndim == 2:
        predicted = rows.scores.argmax(axis=1)
        return [
            Singled(predicted == prediction, "patients of one predicted class", "the others")
            for prediction in set(predicted)
        ]
    low, high = np.quantile(rows.scores, [0.25, 0.75])
    return [
        Singled(rows.scores >= high, "patients with the highest predictions", "the others"),
        Singled(rows.scores <= low, "patients with the lowest predictions", "the others"),
    ]


def _shares(holds: Bools, among: Bools, rows: Rows) -> tuple[Share, Share]:
    return Share.of(holds[among], rows.patients[among]), Share.of(holds[~among], rows.patients[~among])


def _follows(treated: Bools, among: Bools, rows: Rows, tests: int) -> bool:
    if among.all() or not among.any():
        return False
    inside, outside = _shares(treated, among, rows)
    h, size = inside.change_from(outside)
    return h >= MATERIAL_H and p_beyond(h, 0.0, size) <= 2 * _ALPHA / tests


def _published(holds: Bools, rows: Rows) -> float | None:
    return Share.of(holds, rows.patients).published if enough(rows.patients.count) else None


def treatment_of(scored: Rows, column: str | None, traits: Traits) -> Treatment | None:
    """How these rows were treated. None if the configuration names no treatment, or they are too few."""
    if (not column and TREATED not in scored.extras) or not enough(scored.patients.count):
        return None
    if known := TREATED in scored.extras:
        kinds = [scored.extras[ACTED_ON] == 1]
    else:  # Any level may be the treatment.
        codes = scored.groups[str(column)].codes
        kinds = [codes == code for code in np.unique(codes)]
    pairs = [(kind, singled.rows) for kind in kinds for singled in singled_out(scored, traits)]
    follows = any(_follows(kind, among, scored, len(pairs)) for kind, among in pairs)
    if not known:
        return Treatment(follows_flags=follows, untreated_only=False)
    if (flags := flags_of(scored, traits)) is None:
        return Treatment(treated=_published(kinds[0], scored), follows_flags=follows)
    acted_on, others = (_published(kinds[0][side], scored[side]) for side in (flags, ~flags))
    flagged = scored[flags]
    return Treatment(
        # With one of the two parts, the whole would give the other away.
        treated=None if None in (acted_on, others) else _published(kinds[0], scored),
        flags_acted_on=acted_on,
        unflagged_treated=None if acted_on is None else others,
        follows_flags=follows,
        few_flagged_untreated=bool(len(flagged) and flagged.extras[TREATED].mean() >= _NEARLY_ALL),
    )


def knowable(metrics: Metrics, treatment: Treatment | None) -> Metrics:
    """The metrics without those that would rest on a few untreated flagged patients."""
    if not (treatment and treatment.few_flagged_untreated):
        return metrics
    unknown = Metric(value=None, reason="nearly all flagged patients were treated")
    return metrics | dict.fromkeys(NEED_THE_FLAGGED & metrics.keys(), unknown)
