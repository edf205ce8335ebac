"""One seeded generator of synthetic hospitals, for tests of what must hold at all of them. 2020 is the reference."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.special import expit

from monitor import audit_frame
from monitor.core.periods import DAY, period_of

START, FIRST_DAY = pd.Timestamp("2020-01-01"), pd.Timestamp("2021-01-01")
# Names that text made of names could confuse with its own parts.
ODD_NAMES = [
    "A & B",
    "x=y",
    "(other)",
    "(missing)",
    "St. Mary's: East",
    "sex=F",
    "<b>Nord</b>",
    "Hôpital 北",
    "A & sex=F",
]
FAULTS = {
    "unit": lambda rows: rows.assign(lab=rows["lab"] * 18),
    "empty": lambda rows: rows.assign(lab=np.nan),
    "placeholder": lambda rows: rows.assign(lab=rows["lab"].mask(rows.index % 2 == 0, -999)),
    "recoded": lambda rows: rows.assign(ward="code " + rows["ward"]),
    "duplicates": lambda rows: pd.concat([rows, rows]),
}
_WINDOWS = {"day": 6, "week": 4, "month": 3, "quarter": 2, "year": 1}


@dataclass(frozen=True)
class Hospital:
    seed: int = 0
    site_shares: tuple[float, ...] = (1.0,)
    rows: int = 1200
    """A month."""
    window: str = "month"
    windows: int = 3
    season: float = 0.0
    """The amplitude of the season in volume and in age, and a third of that in the log-odds."""
    month_sd: float = 0.0
    visits: float = 1.0
    """Rows a patient."""
    label_delay: int = 0
    """In days. Later outcomes are blank in the export."""
    fault: str | None = None
    """One of FAULTS, from the first window on."""
    fault_sites: tuple[int, ...] | None = None
    """By their places in `site_shares`. None is all."""

    @classmethod
    def drawn(cls, seed, **fixed):
        """Any hospital. A fault is at all sites, at the largest, or at the smallest that have 40% of the rows."""
        rng = np.random.default_rng([seed, 1])
        sites, window = [1, 3, 8, 35, 120][seed % 5], list(_WINDOWS)[(seed + seed // 5) % 5]
        shares = np.sort(rng.dirichlet(np.full(sites, rng.choice([0.7, 5]))))[::-1]
        smallest = tuple(np.flatnonzero(np.cumsum(shares) > 0.6).tolist())
        hospital = cls(
            seed,
            tuple(shares),
            rows=int(rng.choice([1500, 2500] if window in ("day", "week") else [400, 1200])),
            window=window,
            windows=_WINDOWS[window],
            season=rng.choice([0, 0.3]),
            month_sd=rng.choice([0, 0.05]),
            visits=rng.choice([1, 1.3, 4]),
            label_delay=int(rng.choice([0, 10])) if window not in ("day", "week") else 0,
            fault=rng.choice([None, *FAULTS], p=[0.4, *[0.6 / len(FAULTS)] * len(FAULTS)]),
            fault_sites=[None, (0,), smallest][rng.integers(3)],
        )
        return replace(hospital, **fixed)

    @cached_property
    def end(self):
        """The day after the last window."""
        day = FIRST_DAY.date()
        for _ in range(self.windows):
            day = period_of(day, self.window).end + DAY
        return pd.Timestamp(day)

    @cached_property
    def site_names(self):
        names = [*np.random.default_rng(self.seed).permutation(ODD_NAMES), *(f"Site {n}" for n in range(120))]
        return np.array(names[: len(self.site_shares)], object)

    @cached_property
    def frame(self):
        rng, days = np.random.default_rng([self.seed, 2]), pd.date_range(START, self.end, inclusive="left")
        winter = self.season * np.cos(2 * np.pi * days.day_of_year.to_numpy() / 365.25)
        day = np.repeat(np.arange(len(days)), rng.poisson(self.rows * 12 / 365.25 * np.exp(winter)))
        size, month = len(day), (12 * (days.year - START.year) + days.month - 1).to_numpy()[day]
        # A patient's visits lie within a few months of each other.
        order = np.argsort(day + rng.normal(0, 40, size))
        patient = np.empty(size, int)
        patient[order] = np.cumsum(rng.random(size) < 1 / self.visits)
        site = rng.choice(len(self.site_shares), size + 1, p=self.site_shares)[patient]
        age, sex = rng.normal(size=size + 1)[patient] + winter[day], rng.choice(["F", "M"], size + 1)[patient]
        lab = rng.normal(size=size)
        log_odds = age - 0.8 * lab - 2.2
        truth = log_odds + winter[day] / 3 + rng.normal(0, self.month_sd, month.max() + 1)[month]
        frame = pd.DataFrame(
            {
                "time": days[day] + pd.to_timedelta(rng.integers(0, 86_400_000, size), "ms"),
                "mrn": [f"P{number}" for number in patient],
                "site": self.site_names[site],
                "sex": sex,
                "ward": rng.choice(["Medicine", "Surgery", "Rééducation"], size, p=[0.5, 0.3, 0.2]),
                "age": (60 + 10 * age).round(1),
                "lab": (5 + lab + rng.normal(0, 0.2, len(self.site_shares))[site]).round(2),
                "score": np.where(rng.random(size) < 0.01, np.nan, expit(log_odds).round(4)),
                "label": (rng.random(size) < expit(truth)).astype(float),
            }
        )
        frame["label"] = frame["label"].mask(frame["time"] > self.end - pd.Timedelta(days=self.label_delay))
        if self.fault:
            at = (frame["time"] >= FIRST_DAY) & (self.fault_sites is None or np.isin(site, self.fault_sites))
            frame = pd.concat([frame[~at], FAULTS[self.fault](frame[at])])
        return frame.sort_values("time", ignore_index=True)

    def settings(self, **changes):
        keys = {
            "time": "time",
            "patient": "mrn",
            "label": "label",
            "score": "score",
            "threshold": 0.2,
            "numeric": ["age", "lab"],
            "categorical": ["ward"],
            "site": "site",
            "subgroups": ["sex"],
            "reference": {"start": "2020-01-01", "end": "2020-12-31"},
            "window": self.window,
            "label_delay": f"{self.label_delay}d",
            "interim": False,
        }
        return {key: value for key, value in (keys | changes).items() if value is not None}

    def audit(self, frame=None, **changes):
        """The result on the day after the last window."""
        frame = self.frame if frame is None else frame
        return audit_frame(frame, as_of=self.end.date(), **self.settings(**changes))
