"""A change in how often something happens: a missing value, a flag, an event.

>>> import numpy as np
>>> from detectors import judge
>>> detector = RateDrift(np.arange(2000) < 20, subject="lactate", kind="missingness", noun="Missing values")
>>> finding, = judge([detector.check(np.arange(2000) < 160)])
>>> finding.status, finding.message
('alert', 'Missing values: 8.0%, against 1.0% in the reference.')
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from detectors.core.finding import Check, Kind
from detectors.core.patients import Headcount, Patients
from detectors.core.shares import MARGIN_H, MATERIAL_H, Share, p_beyond
from detectors.data.base import allowed, too_few


@dataclass(init=False, eq=False)
class RateDrift:
    """The margin test on the share of patients for whom something holds."""

    subject: str
    kind: Kind
    noun: str
    patients: Headcount
    share: Share

    def __init__(
        self, reference: Any, patients: Any = None, *, subject: str = "rate", kind: Kind = "feature", noun: str = "Rate"
    ) -> None:
        self.subject, self.kind, self.noun = subject, kind, noun
        people = Patients.of(patients, len(reference))
        self.patients = Headcount.of(people)
        self.share = Share.of(np.asarray(reference, bool), people).coarsened()

    def check(self, window: Any, patients: Any = None, *, allowance: float = 0.0) -> Check:
        people = Patients.of(patients, len(window))
        if refusal := too_few(self.kind, self.subject, self.patients, people):
            return refusal
        share = Share.of(np.asarray(window, bool), people)
        h, size = share.change_from(self.share)
        return Check(
            self.kind,
            self.subject,
            f"{self.noun}: {share}, against {self.share} in the reference." + allowed(abs(h) >= MATERIAL_H, allowance),
            p=p_beyond(h, MARGIN_H + allowance, size),
            p_change=p_beyond(h, allowance, size),
            material=abs(h) >= MATERIAL_H + allowance,
            effect=abs(h),
            threshold=MATERIAL_H + allowance,
            details={"reference_share": self.share.published, "window_share": share.published},
            withheld=share.withheld or self.share.withheld,
        )
