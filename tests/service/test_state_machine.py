"""Any order of audits, faults, decisions, edits and days, at a synthetic hospital."""

import shutil
import tempfile
from contextlib import suppress
from datetime import timedelta
from pathlib import Path

import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test

from monitor.core.errors import Outdated
from monitor.core.record import OF_OUTCOMES
from tests.service.hospital import LiveHospital


class Life(RuleBasedStateMachine):
    @initialize(seed=st.integers(0, 2**16), sites=st.booleans())
    def open(self, seed, sites):
        self.folder = Path(tempfile.mkdtemp())
        self.hospital = LiveHospital(
            self.folder, seed, daily=45, **{"site": "ward", "subgroups": None} if sites else {}
        )
        self.hospital.months(1)

    @rule(
        column=st.sampled_from(["lab", "age", "score"]),
        wards=st.sampled_from([None, ["C"]]),
        days=st.sampled_from([4, 35]),
    )
    def a_feed_breaks(self, column, wards, days):
        self.hospital.empty[column], self.hospital.broken_wards = 0.4 if column == "score" else 1, wards
        self.hospital.days(days, every=days)

    @rule(days=st.sampled_from([4, 35]))
    def the_feeds_are_fixed(self, days):
        self.hospital.empty = {}
        self.hospital.days(days, every=days)

    @rule(shift=st.sampled_from([0, 0.9]), months=st.sampled_from([1, 3]))
    def the_outcomes_move(self, shift, months):
        self.hospital.shift = shift
        self.hospital.months(months)

    @rule(choice=st.sampled_from(["accept", "defer", "update", "retire", "withdraw"]), twice=st.booleans())
    def the_committee_decides(self, choice, twice):
        until = self.hospital.today + timedelta(60) if choice == "defer" else None
        for _ in range(1 + twice):
            shown = {finding.about for finding in self.hospital.state.objections}
            with suppress(Outdated):
                decision = self.hospital.decide(choice, until=until, seen=self.hospital.state.token)
                assert {finding.about for finding in decision.alerts} <= shown

    @rule(numeric=st.sampled_from([["age"], ["age", "lab"]]), window=st.sampled_from(["month", "quarter"]))
    def the_configuration_is_edited(self, numeric, window):
        self.hospital.configure(numeric=numeric, window=window)
        self.hospital.run()

    @rule()
    def the_model_is_removed_and_put_back(self):
        self.hospital.remove()
        self.hospital.configure()

    @invariant()
    def an_incident_is_open_just_when_a_person_is_needed(self):
        assert bool(self.hospital.open) == self.hospital.state.pages

    def unseen_degradation_opens_an_incident(self):
        """The committee quiets all that it is shown. Then the odds rise fivefold, which nobody has seen."""
        hospital = self.hospital
        for note in ("The feed", "The outcomes"):
            hospital.decide(note=note)
        assert not hospital.open
        hospital.shift += 1.6
        state = hospital.months(3)
        assert hospital.open
        if state.unjudged:  # Something else came with it.
            hospital.decide(note="Another feed")
        assert hospital.open and any(finding.kind in OF_OUTCOMES for finding in hospital.state.objections)

    def every_incident_can_end(self):
        """With no decision: health is enough."""
        hospital = self.hospital
        while any(decision.standing for decision in hospital.decisions):
            hospital.decide("withdraw", note=str(hospital.now()))
        hospital.shift, hospital.empty = 0, {}
        assert any(not hospital.months(3).pages for _ in range(4))
        assert not hospital.open

    def teardown(self):
        if hasattr(self, "hospital"):
            self.unseen_degradation_opens_an_incident()
            self.every_incident_can_end()
            self.hospital.store.close()
            shutil.rmtree(self.folder)


@pytest.mark.slow
def test_unseen_degradation_always_opens_an_incident_and_every_incident_can_end():
    run_state_machine_as_test(
        Life,
        settings=settings(
            max_examples=12,
            stateful_step_count=10,
            deadline=None,
            derandomize=True,
            phases=[Phase.generate],
            suppress_health_check=list(HealthCheck),
        ),
    )
