"""`init`: the writing of starter settings."""

from __future__ import annotations

import json
import os
from pathlib import Path

from slatewise.infra import encoders
from slatewise.infra.delta import Table
from slatewise.infra.errors import BadInput
from slatewise.infra.settings import given_path
from slatewise.infra.store import Place
from slatewise.ingest.catalogues import CATALOGUES
from slatewise.ingest.files import discover, is_delta
from slatewise.ingest.guess import guess

HEAD = """\
# Paths are relative to this file.
lake = "lake"
timezone = "UTC"  # where a day ends, and the zone of times that name none
"""
TEXT = f"""
[text]  # matches by meaning. It is fetched once; remove this section to download nothing
encoder = "{encoders.DEFAULT}"  # for English
# encoder = "{encoders.MULTILINGUAL}"  # for other languages
"""
STARTER = """
[[logs]]
format = "searches"  # searches | clicks | results | views | ubi | metarank
path = "logs/searches"  # a file, folder, glob or URL
# columns = { user_id = "their_name" }

# [documents]
# path = "documents.jsonl"

# [entities]
# path = "entities.jsonl"
"""


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _section(path: str, config: Path) -> str:
    place = Place(given_path(path))
    if not (files := discover(place)):
        raise BadInput(f"{path} does not exist, or holds no data.")
    url, fingerprint = next(iter(files.items()))
    if not (samples := Table(Place(url)).files() if is_delta(fingerprint) else [Place(url)]):
        raise BadInput(f"{url} is a Delta table with no rows, so its format cannot be guessed.")
    found = guess(samples[0])
    has = f"It has {', '.join(map(_quoted, found.columns[:30])) or 'no rows that can be read'}."
    if not found.kind:
        return f"\n# {_quoted(path)} is not recognised, so it is left out. {has}\n# See docs/your-logs.md to add it.\n"
    relative = "://" not in place.url and not os.path.isabs(path)
    chosen = found.settings | {"path": os.path.relpath(place.url, config.parent) if relative else place.url}
    lines = ["", "[[logs]]" if found.kind == "logs" else f"[{found.kind}]"]
    lines += [
        f"{name} = {_quoted(chosen[name])}" for name in ("format", "path", "user", "time_format") if name in chosen
    ]
    if "columns" in chosen:
        pairs = ", ".join(f"{ours} = {_quoted(theirs)}" for ours, theirs in found.settings["columns"].items())
        lines.append(f"columns = {{ {pairs} }}  # ours = theirs")
    if found.time_formats:
        lines.append("# The dates could be day first or month first. Choose one:")
        lines += [f"# time_format = {_quoted(pattern)}" for pattern in found.time_formats]
    if found.mixed_by:
        lines.append("# It seems to hold several kinds of event. Choose this log's, and add a log for each other kind:")
        lines.append(f'# where = {{ {_quoted(found.mixed_by)} = ["…"] }}')
    if found.missing:
        lines.append(f"# Not found, so add to `columns`: {', '.join(found.missing)}. {has}")
    return "\n".join(lines) + "\n"


def init(paths: tuple[str, ...], config: Path) -> str:
    if config.exists():
        raise BadInput(f"{config} exists already. Remove it, or name another file with --config.")
    sections = [_section(path, config) for path in paths]
    headings = [section.split("\n")[1] for section in sections]
    if twice := next(
        (heading for heading in headings if heading.strip("[]") in CATALOGUES and headings.count(heading) > 1), None
    ):
        raise BadInput(f"Two of these look like {twice}, and there can be one. Give their folder, or a glob in quotes.")
    text = HEAD + "".join(sections) + STARTER * ("[[logs]]" not in headings) + TEXT
    config.parent.mkdir(parents=True, exist_ok=True)
    config.write_text(text, "utf-8")
    return f"{text}\nWrote {config}. Check it, then run `slatewise validate`."
