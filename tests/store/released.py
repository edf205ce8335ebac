"""The store of each released format, laid out for a test."""

import gzip
import shutil
from datetime import UTC, datetime
from pathlib import Path

import sqlalchemy as sa
from alembic import command, config

from monitor.core.database import open_engine

LAST_AUDITED = datetime(2022, 1, 1, 6, tzinfo=UTC)


def released_project(folder, store_url=None, format="0001"):
    """Write the configuration, its log and driftrounds.db, and return the configuration's path.

    With `store_url`, that empty database gets that format and the same rows.
    """
    source = Path(__file__).with_name(f"format_{format}")
    for name in ("driftrounds.db", "log.csv"):
        (folder / name).write_bytes(gzip.decompress((source / f"{name}.gz").read_bytes()))
    if store_url:
        _copy(rows_of(folder), open_engine(store_url, folder, "The store's URL"), format)
    return Path(shutil.copy(source / "driftrounds.toml", folder))


def rows_of(folder, url="sqlite:///driftrounds.db"):
    """Every table's rows, read without migrating."""
    engine, schema = open_engine(url, folder, "The store's URL"), sa.MetaData()
    schema.reflect(engine)
    with engine.connect() as connection:
        rows = {
            table.name: [row._asdict() for row in connection.execute(table.select().order_by(*table.primary_key))]
            for table in schema.sorted_tables
            if table.name != "driftrounds_version"
        }
    engine.dispose()
    return rows


def _copy(rows, engine, format):
    with engine.begin() as connection:
        settings, schema = config.Config(attributes={"connection": connection}), sa.MetaData()
        settings.set_main_option("script_location", "monitor.store:migrations")
        command.upgrade(settings, format)
        schema.reflect(connection)
        for name, records in rows.items():
            if records:
                connection.execute(schema.tables[name].insert(), records)
            if records and "id" in records[0] and engine.name == "postgresql":
                connection.execute(sa.select(sa.func.setval(f"{name}_id_seq", records[-1]["id"])))
    engine.dispose()
