"""What a look asks of a warehouse, on real PostgreSQL."""

from datetime import UTC, date, datetime

import pytest
import sqlalchemy as sa

from monitor.audit.history.ledger import Ledger
from monitor.audit.history.run import audit_model, check_between_audits
from monitor.core.database import open_engine
from monitor.jobs.loading import load_model
from tests.logs import after, log, settings

FRAME = log(2, rows=1500)


@pytest.fixture
def asked():
    """Each query of the log that can return rows, as whether it is a summary, and the first day that it asks for."""
    queries = []

    def note(connection, cursor, statement, parameters, *_):
        if "from scored" in statement and "LIMIT" not in statement:
            days = [parameter.date() for parameter in parameters.values() if isinstance(parameter, datetime)]
            queries.append(("summary" if "GROUP BY" in statement else "rows", min(days, default=date.min)))

    sa.event.listen(sa.Engine, "before_cursor_execute", note)
    yield queries
    sa.event.remove(sa.Engine, "before_cursor_execute", note)


# The pooled tests need the quarter before.
@pytest.mark.parametrize("patient", [None, "mrn"])
@pytest.mark.slow
def test_a_look_asks_only_for_what_it_needs(postgres, tmp_path, monkeypatch, asked, patient):
    monkeypatch.setenv("WAREHOUSE", url := postgres.new_database())
    source = {"url_env": "WAREHOUSE", "query": "select * from scored"}
    model, ledger = load_model("m", settings(source=source, patient=patient), tmp_path), Ledger()

    def load(rows):
        with (engine := open_engine(url, tmp_path, "")).begin() as connection:
            rows.to_sql("scored", connection, index=False, if_exists="append")
        engine.dispose()

    def look(day):
        asked.clear()
        return check_between_audits(model, datetime(2021, 6, day, 6, tzinfo=UTC), ledger).state.interim

    load(FRAME[~after(FRAME, "2021-06-20")])
    audit_model(model, datetime(2021, 6, 20, 6, tzinfo=UTC), ledger)
    summary, before = ("summary", date(2021, 4, 1)), ledger.between.interim.interim
    assert (look(21), asked) == (before, [summary])
    assert (look(22), asked) == (before, [summary])

    load(FRAME[after(FRAME, "2021-06-20") & ~after(FRAME, "2021-06-23")])
    assert look(23).through > before.through
    assert [query for query in asked if query[0] == "summary"] == [summary]
    assert min(day for _, day in asked) == date(2021, 1, 1)
    assert (look(24).through > before.through, asked) == (True, [summary])
