"""Errors in the shapes that Oracle's and ODBC's drivers give them. Neither database can run here."""

from types import SimpleNamespace

import pytest
import sqlalchemy as sa

from monitor.core.database import safe_message


@pytest.mark.parametrize(
    ("url", "args", "code"),
    [
        ("oracle+oracledb://", [SimpleNamespace(full_code="ORA-01722", message="Smith")], "ORA-01722"),
        ("oracle+oracledb://", [SimpleNamespace(full_code="DPY-6005", message="Smith")], "DPY-6005"),
        ("mssql+pyodbc://", ["HYT00", "Smith"], "HYT00"),
    ],
)
def test_an_error_keeps_its_code_and_not_its_text(url, args, code):
    message = safe_message(sa.exc.DBAPIError(None, None, Exception(*args)), sa.make_url(url))
    assert f"({code})" in message
    assert "Smith" not in message
