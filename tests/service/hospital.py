"""A synthetic hospital that lives day by day: its model, its feeds, its nightly export and its committee."""

from datetime import UTC, date, datetime, time, timedelta

import numpy as np
import pandas as pd
from scipy.special import expit

from monitor.alerts.decisions import decide
from monitor.alerts.retirement import follow_configuration
from monitor.jobs.loading import load_config
from monitor.jobs.recording import Scheduled, run_and_store
from monitor.store import Store, incidents, outbox, reading
from monitor.store.decisions import list_decisions
from tests.logs import model_table, project

KEYS = {"source": "log.parquet", "window": "month", "subgroups": ["ward"], "categorical": None, "patient": "mrn"}


class LiveHospital:
    """2020 is the reference. What is set on it holds for the rows of the days that follow."""

    def __init__(self, folder, seed=0, daily=60, **keys):
        self.folder, self.rng, self.daily, self.keys = folder, np.random.default_rng(seed), daily, KEYS | keys
        self.shift, self.scrambled, self.wards, self.ward_shift = 0.0, False, ["A", "B", "C"], 0.0
        self.empty, self.broken_wards = {}, None
        """The share of each column that is empty, and the wards where it is; None is all."""
        self.today, self.parts, self.minutes = date(2020, 1, 1), [], 0
        self.store = Store("sqlite:///driftrounds.db", folder)
        self.configure()
        self.live(366)

    def configure(self, **changes):
        self.keys |= changes
        self.path = project(self.folder, **self.keys)
        self.config = load_config(self.path)
        follow_configuration(self.config, self.store, self.now())

    def remove(self):
        self.path.write_text(model_table("other", **self.keys))
        follow_configuration(load_config(self.path), self.store, self.now())

    def now(self):
        self.minutes += 1
        return datetime.combine(self.today, time(1), UTC) + timedelta(seconds=self.minutes)

    def live(self, days):
        rng, size = self.rng, days * self.daily
        a, b = rng.normal(size=(2, size))
        ward, log_odds = rng.choice(self.wards, size), a - 0.8 * b - 1.5
        truth = (
            (rng.permutation(log_odds) if self.scrambled else log_odds) + self.shift + self.ward_shift * (ward == "C")
        )
        rows = pd.DataFrame(
            {
                "time": pd.Timestamp(self.today)
                + pd.to_timedelta((np.arange(size) + 0.5) / self.daily, "D").round("s"),
                "mrn": [f"{self.today}-{number}" for number in range(size)],
                "age": (60 + 10 * a).round(1),
                "lab": (5 + b).round(2),
                "ward": ward,
                "score": expit(log_odds).round(4),
                "label": (rng.random(size) < expit(truth)).astype(int),
            }
        )
        for column, share in self.empty.items():
            rows.loc[(rng.random(size) < share) & np.isin(ward, self.broken_wards or self.wards), column] = np.nan
        self.parts.append(rows)
        self.today += timedelta(days)
        pd.concat(self.parts).to_parquet(self.folder / "new")
        (self.folder / "new").replace(self.folder / "log.parquet")

    def run(self, due="audit"):
        scheduled = Scheduled("test", lambda: due)
        return run_and_store(self.store, self.config.model("m"), scheduled=scheduled, clock=self.now).state

    def days(self, count, every=1):
        """Interim checks, and an audit as each month begins."""
        for _ in range(0, count, every):
            self.live(every)
            self.run("audit" if self.today.day <= every else "look")
        return self.state

    def months(self, count, *, each=False):
        for month in range(count):
            self.live(((self.today.replace(day=1) + timedelta(31)).replace(day=1) - self.today).days)
            if each or month == count - 1:
                self.run()
        return self.state

    def decide(self, choice="accept", by="Committee", note="Known", **options):
        return decide(self.store, "m", choice, by, note, self.now(), **options)[0]

    @property
    def state(self):
        return reading.state(self.store, "m")

    @property
    def decisions(self):
        return list_decisions(self.store, "m")

    @property
    def incidents(self):
        """Oldest first."""
        return incidents.list_incidents(self.store, model="m")[::-1]

    @property
    def open(self):
        return [incident.level for incident in self.incidents if not incident.resolved_at]

    @property
    def messages(self):
        with self.store.connect() as connection:
            return outbox.queued(connection)
