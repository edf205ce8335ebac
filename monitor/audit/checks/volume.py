"""Too few rows: a stopped or filtered export."""

from dataclasses import dataclass
from datetime import date
from functools import partial
from itertools import groupby

import numpy as np

from detectors.core.arrays import Ints
from detectors.core.disclosure import FEW, MIN_PATIENTS
from detectors.core.finding import Cause, Check
from detectors.core.patients import Patients
from detectors.data.feed import p_of_fewer
from monitor.audit.evidence.budget import alpha
from monitor.config.schedule import PeriodSettings
from monitor.core.periods import DAY, Length, period_index, period_of
from monitor.core.rows import Rows
from monitor.prepare.reader import Window

# Of the quietest period in the reference. Seasons and strikes can halve a service; they rarely take two thirds.
_LOW = 1 / 3
# Below this, what is left cannot stand for the rest.
_COLLAPSED = 1 / 6
# In days. A shorter part of a window may be mostly one holiday week.
_WEEKS_EVEN_OUT = 28
_LONGER = 1.25


def by_period(periods: PeriodSettings, rows: Rows) -> tuple[Patients, Ints]:
    """A reference's patients, counted afresh in each of its periods, and each row's period."""
    period = period_index(rows.time, periods.reference_periods)
    return Patients.of(rows.patient, len(rows), periods=period, unnamed=rows.unnamed), period


@dataclass(frozen=True)
class Volume:
    """How many rows to expect, going by the reference's own periods."""

    length: Length
    longest_gap: int
    """The most periods in a row without any rows."""
    quiet_rows: int
    quiet_days: int
    quiet_week: float
    """The rows a day of the quietest whole week that had any."""
    rows_a_patient: float
    daily_rows: float
    daily_patients: float
    usual_silence: int
    """The second longest run of days without rows."""
    longest_silence: tuple[int, int]
    """The longest: its days, and its month. It may be a closure that comes every year."""
    closed_days: int = 0
    """The days before the first row and after the last, as of a service that has one season a year."""

    @classmethod
    def fit(cls, periods: PeriodSettings, reference: Window) -> "Volume":
        rows, spans = reference.rows, periods.reference_periods
        counts = np.bincount(period_index(rows.time, spans), minlength=len(spans)) / reference.share
        days = np.array([span.days for span in spans])
        whole = np.array([span == period_of(span.start, periods.window) for span in spans])
        busy = np.flatnonzero(whole & (counts > 0))
        quietest = busy[[(counts / days)[busy].argmin()]] if len(busy) else np.arange(len(spans))
        day = (rows.time.astype("datetime64[D]") - np.datetime64(spans[0].start)).astype(int)
        weeks = np.bincount(day // 7, minlength=days.sum() // 7)[: days.sum() // 7]
        quiet_week = max(min(weeks[weeks > 0], default=len(rows)), MIN_PATIENTS) / 7 / reference.share
        busy_days = np.unique(day)
        silences = np.diff(busy_days, append=busy_days[-1] + 1) - 1
        return cls(
            length=periods.window,
            longest_gap=max((len(list(run)) for empty, run in groupby(counts[whole] == 0) if empty), default=0),
            quiet_rows=int(counts[quietest].sum()),
            quiet_days=int(days[quietest].sum()),
            quiet_week=float(quiet_week),
            rows_a_patient=len(rows) / rows.patients.count,
            daily_rows=float(counts.sum() / days[counts > 0].sum()),
            daily_patients=float(
                rows.patients.count_by(day, days.sum()).sum() / reference.share / days[counts > 0].sum()
            ),
            usual_silence=int(np.sort(silences)[-2:][0]),
            longest_silence=(int(silences.max()), (spans[0].start + int(busy_days[silences.argmax()]) * DAY).month),
            closed_days=int(days.sum() - 1 - (busy_days[-1] - busy_days[0])),
        )

    def _p_of_so_few(self, size: int, days: int) -> float:
        return p_of_fewer(
            round(size / self.rows_a_patient), days, self.quiet_rows / self.rows_a_patient, self.quiet_days
        )

    def silence_near(self, day: date) -> int:
        """The most days in a row that the reference had without rows, around this time of year."""
        days, month = self.longest_silence
        return days if (day.month - month) % 12 in (0, 1, 11) else self.usual_silence

    def quiet_for(self, day: date) -> float:
        """For how many days after a row the reference's own gaps, or chance, explain that there is no other."""
        by_chance = next((days for days in range(1, 366) if self._p_of_so_few(0, days) <= alpha("feed", "day")), 366)
        return max(_LONGER * self.silence_near(day), by_chance)

    def days_for(self, patients: int) -> int:
        """The days that bring this many patients."""
        return int(np.ceil(patients / self.daily_patients))

    def check(self, size: int, days: int, *, few: bool) -> Check:
        """`few` says that the rows are of fewer than 11 patients."""
        unjudged = partial(Check, "quality", "volume", cause=Cause.VOLUME)
        if (few or not size) and self.longest_gap:
            return unjudged("The window has no data, or next to none. The reference had such gaps too.")
        if days < 7 and self.length != "day":
            return unjudged("The window is too short to judge its volume.")
        usual = self.quiet_rows * days / self.quiet_days
        if days < min(self.quiet_days, _WEEKS_EVEN_OUT):
            usual = min(usual, self.quiet_week * days)
        broken, cause = size < _LOW * usual, Cause.VOLUME if size < _COLLAPSED * usual else Cause.LOW_VOLUME
        amount = f"Rows of {FEW} patients" if few else f"{size:,} rows"
        message = f"{amount}, where the quietest part of the reference would give {usual:,.0f}."
        if broken:
            message += " Likely cause: a stopped or filtered export."
        p = self._p_of_so_few(size, days) if broken else 1.0
        return Check("quality", "volume", message, p=p, material=broken, cause=cause, withheld=few)
