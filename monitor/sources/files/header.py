"""Find the header among the title rows that people put above it."""

import re
from collections.abc import Sequence

from monitor.sources.table import Request, header_key

ROWS_SEARCHED = 50


def rate_header(rows: Sequence[Sequence[str]], request: Request) -> tuple[float, int]:
    """How good the best header among these rows is, and its position."""
    wanted = {header_key(name) for name in request.columns}
    widths = [sum(1 for cell in row if cell.strip()) for row in rows]

    def rating(index: int) -> float:
        row = rows[index]
        names = sum(1 for cell in row if re.search(r"[^\W\d_]", cell))
        # With no name to go by, the header is the first row that is as full as the data and holds mostly words.
        full = widths[index] > 1 and widths[index] >= 0.8 * max(widths) and names >= widths[index] / 2
        regular = sum(len(later) == len(row) for later in rows[index:]) >= sum(map(bool, rows[index:])) / 2
        return len(wanted & {header_key(cell) for cell in row}) + (1 - 1 / len(row) if full and regular else 0)

    best = max(range(len(rows)), key=rating, default=0)
    return (rating(best) if rows else 0), best
