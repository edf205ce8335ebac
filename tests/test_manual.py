"""The manual agrees with the code, and with itself."""

import ast
import re
import runpy

from tests.programs import ROOT

PAGES = [*ROOT.glob("*.md"), ROOT / "examples/README.md", *(ROOT / "docs").rglob("*.md")]


def prose(page):
    return re.sub(r"(?ms)^```.*?^```", "", page.read_text(encoding="utf-8"))


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"(?m)^#+ (.+)", prose(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_the_generated_references_are_up_to_date():
    pages = runpy.run_path(str(ROOT / "docs/generate.py"))["pages"]()
    assert {path.name for path in pages} == {"commands.md", "python.md"}
    for path, text in pages.items():
        assert path.read_text(encoding="utf-8") == text, "Run python docs/generate.py"


def test_every_link_leads_to_a_heading_that_exists():
    links = [(page, *link) for page in PAGES for link in re.findall(r"\]\((?!http)([^)#]*)#([^)]+)\)", prose(page))]
    assert links
    assert [
        f"{page.relative_to(ROOT)}: {target}#{anchor}"
        for page, target, anchor in links
        if anchor not in anchors(page.parent / target if target else page)
    ] == []


def test_the_index_lists_every_page():
    index = ROOT / "docs/README.md"
    listed = {index.parent / target for target in re.findall(r"\]\(([^)#]+)", prose(index))}
    assert set(index.parent.rglob("*.md")) - listed == {index}


def test_the_errors_that_the_manual_quotes_are_in_the_code():
    trees = (ast.parse(path.read_bytes()) for path in (ROOT / "monitor").rglob("*.py"))
    texts = "\n".join(str(node.value) for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Constant))
    quoted = re.findall(r"(?m)^\| `([^`]+)`", prose(ROOT / "docs/guides/errors.md"))
    assert quoted
    assert [message for message in quoted if message not in texts] == []
