"""The advice in patients, as the rows of a small table for pages and the terminal."""

from monitor.core.record import Cases, Impact

HEADINGS = ["Per 1,000 patients", "Flagged", "Missed", "Needless flags"]


def impact_rows(impact: Impact) -> list[tuple[str, Cases, bool]]:
    """Each row's name and cases, and whether it is the advised one."""
    rows = [("In the reference", impact.reference, False)] if impact.reference else []
    rows.append(("Now", impact.deployed, False))
    found = False
    for name, choice in {"same threshold": impact.same_threshold, "as many flagged": impact.same_flags}.items():
        if choice:
            advised = not found and choice.model_dump(exclude={"threshold"}) == impact.advised.model_dump()
            rows.append((f"Updated, {name} (at {choice.threshold:.3g})", choice, advised))
            found |= advised
    if not found and impact.advised != impact.deployed:
        rows.append(("Updated", impact.advised, True))
    return rows
