"""The tables. A change here needs a migration in migrations/versions."""

from datetime import UTC, datetime

import sqlalchemy as sa


class Moment(sa.TypeDecorator[datetime]):
    """Kept as naive UTC, because SQLite drops an offset without converting."""

    impl = sa.DateTime
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: sa.Dialect) -> datetime | None:
        return value and value.astimezone(UTC).replace(tzinfo=None)

    def process_result_value(self, value: datetime | None, dialect: sa.Dialect) -> datetime | None:
        return value and value.replace(tzinfo=UTC)


metadata = sa.MetaData()

# Rows are only ever added.
audits = sa.Table(
    "audits",
    metadata,
    sa.Column("model", sa.String(80), primary_key=True),
    sa.Column("start", sa.Date, primary_key=True),
    sa.Column("revision", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("created_at", Moment, nullable=False),
    sa.Column("record", sa.Text, nullable=False),
)

# The current revision of each window, and what is needed to go on from it.
windows = sa.Table(
    "windows",
    metadata,
    sa.Column("model", sa.String(80), primary_key=True),
    sa.Column("start", sa.Date, primary_key=True),
    sa.Column("revision", sa.Integer, nullable=False),
    sa.Column("fingerprint", sa.String(64), nullable=False),
    sa.Column("checkpoint", sa.LargeBinary, nullable=False),
    # JSON: the rows that the audit rested on. Null for a window audited under format 0001.
    sa.Column("basis", sa.Text),
)

# Each version's reference, as it was fitted.
references = sa.Table(
    "fitted_references",
    metadata,
    sa.Column("model", sa.String(80), primary_key=True),
    sa.Column("version", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("record", sa.LargeBinary, nullable=False),
)

models = sa.Table(
    "models",
    metadata,
    sa.Column("name", sa.String(80), primary_key=True),
    sa.Column("state", sa.Text),
    sa.Column("settings", sa.String(64)),
    sa.Column("last_success", Moment),
    sa.Column("last_failure", Moment),
    sa.Column("last_error", sa.Text),
    sa.Column("failures_in_a_row", sa.Integer, nullable=False, default=0),
    sa.Column("failures", sa.Integer, nullable=False, default=0),
    sa.Column("requested_at", Moment),
    sa.Column("retired_at", Moment),
    # Names the service's audit that has begun and not ended. Whoever finds it with the lock free knows that it died.
    sa.Column("attempt", sa.String(32)),
    sa.Column("last_look", Moment),
    sa.Column("decided_at", Moment),
    # What is remembered between audits.
    sa.Column("watch", sa.LargeBinary),
)

# The configuration files that list each model, or once did. Several files may share a store.
listings = sa.Table(
    "listings",
    metadata,
    sa.Column("model", sa.String(80), primary_key=True),
    sa.Column("file", sa.Text, primary_key=True),
    sa.Column("listed", sa.Boolean, nullable=False),
)

incidents = sa.Table(
    "incidents",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("model", sa.String(80), nullable=False, index=True),
    sa.Column("kind", sa.String(16), nullable=False),
    sa.Column("level", sa.String(32), nullable=False),
    sa.Column("summary", sa.Text, nullable=False),
    sa.Column("opened_at", Moment, nullable=False),
    sa.Column("resolved_at", Moment),
    sa.Column("acknowledged_by", sa.Text),
    # JSON: what evidence it takes to end the incident.
    sa.Column("grounds", sa.Text),
)

# Rows are only ever added.
incident_events = sa.Table(
    "incident_events",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("incident", sa.Integer, sa.ForeignKey("incidents.id"), nullable=False, index=True),
    sa.Column("at", Moment, nullable=False),
    sa.Column("event", sa.String(16), nullable=False),
    sa.Column("level", sa.String(32), nullable=False),
    sa.Column("by", sa.Text),
    sa.Column("note", sa.Text, nullable=False),
)

# Rows are only ever added, and a record is never changed.
decisions = sa.Table(
    "decisions",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("model", sa.String(80), nullable=False, index=True),
    sa.Column("record", sa.Text, nullable=False),
    # JSON: what it still covers. Null once it has ended, and for a withdrawal.
    sa.Column("standing", sa.Text),
    sa.Column("ended_at", Moment),
    sa.Column("ending", sa.Text),
)

outbox = sa.Table(
    "outbox",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("incident", sa.Integer, sa.ForeignKey("incidents.id"), nullable=False),
    sa.Column("created_at", Moment, nullable=False),
    sa.Column("title", sa.Text, nullable=False),
    sa.Column("body", sa.Text, nullable=False),
    sa.Column("path", sa.Text, nullable=False),
    sa.Column("severity", sa.String(16), nullable=False),
    # The destinations that have had it, or later news of its incident.
    sa.Column("delivered_to", sa.Text, nullable=False, default=""),
    sa.Column("attempts", sa.Integer, nullable=False, default=0),
    sa.Column("last_attempt", Moment),
    sa.Column("done_at", Moment, index=True),
)

# How a message has fared at one destination.
tries = sa.Table(
    "outbox_tries",
    metadata,
    sa.Column("message", sa.Integer, sa.ForeignKey("outbox.id"), primary_key=True),
    sa.Column("destination", sa.Text, primary_key=True),
    sa.Column("attempts", sa.Integer, nullable=False, default=0),
    sa.Column("unanswered", sa.Integer, nullable=False, default=0),
    sa.Column("last_attempt", Moment),
)

# One row, rewritten to learn whether the store can be written.
probe = sa.Table(
    "write_probe",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("writes", sa.BigInteger, nullable=False, default=0),
)
