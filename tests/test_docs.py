import re
from pathlib import Path

from docs.generate import pages

ROOT = Path(__file__).parents[1]


def test_the_generated_pages_are_current():
    assert {name: (ROOT / "docs" / name).read_text() for name in pages()} == pages(), "run: python docs/generate.py"


def test_every_link_in_the_manual_leads_to_a_file():
    links = [
        (page, link)
        for page in (ROOT / "README.md", *ROOT.glob("docs/*.md"))
        for link in re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
    ]
    assert links and not [link for page, link in links if not (page.parent / link).exists()]
