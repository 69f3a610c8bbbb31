"""Writes settings.md and tables.md from the code: `python docs/generate.py`. A test keeps them current."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from slatewise.infra import settings as s
from slatewise.infra.schemas import RELEASES, TABLES

NOTE = "<!-- Written by docs/generate.py. -->\n"
SECTIONS: dict[str, tuple[type[s.Section], type[s.Section]]] = {
    "Top level": (s.Settings, s.Section),
    "Every input: `[[logs]]`, `[documents]`, `[entities]`, `[relations]`, `[users]`": (s.Source, s.Section),
    "`[[logs]]`": (s.Log, s.Source),
    "Every catalogue": (s.CatalogueSource, s.Source),
    "`[documents]` and `[users]`": (s.Documents, s.CatalogueSource),
    "`[[rules]]`": (s.RuleSettings, s.Section),
    **{
        f"`[{each.__name__.lower().removesuffix('settings')}]`": (each, s.Section)
        for each in (
            s.Text,
            s.Traffic,
            s.Vectors,
            s.SequenceSettings,
            s.Train,
            s.MatcherSettings,
            s.Panel,
            s.Slate,
            s.Storage,
        )
    },
}


def table(head: tuple[str, ...], rows: list[tuple[str, ...]]) -> str:
    return "".join(
        "| " + " | ".join(cell.replace("|", "\\|") for cell in row) + " |\n"
        for row in (head, ("---",) * len(head), *rows)
    )


def setting(name: str, field: Any) -> tuple[str, ...]:
    default = (
        "required"
        if field.is_required()
        else ""
        if field.default in (None, [], {})
        else f"`{json.dumps(field.default)}`"
    )
    choices = (
        f" One of {', '.join(f'`{c}`' for c in get_args(field.annotation))}."
        if get_origin(field.annotation) is Literal
        else ""
    )
    return f"`{name}`", default, field.description + choices


def pages() -> dict[str, str]:
    settings = (
        f"# Settings\n{NOTE}\nOne TOML file, `slatewise.toml` by default; paths in it are relative to it. Override any"
        " setting with\n`--set train.epochs=3` or `--set logs.0.path=…`; a path given that way is relative to the"
        " shell.\n"
    )
    for title, (section, base) in SECTIONS.items():
        fields = [
            setting(name, field)
            for name, field in section.model_fields.items()
            if name not in base.model_fields and field.description
        ]
        settings += f"\n## {title}\n\n{table(('setting', 'default', 'meaning'), fields)}"
    tables = (
        f"# Published tables\n{NOTE}\nDelta tables under `<lake>/published/`. A plain read gives the live release. A"
        " part that was skipped is an empty table.\n"
    )
    for name, published in (TABLES | {"releases": RELEASES}).items():
        columns = [(f"`{column}`", f"`{kind}`", comment) for column, (kind, comment) in published.columns.items()]
        tables += (
            f"\n## `{name}`\n\n{published.about} Key:"
            f" `{', '.join(published.key)}`.\n\n{table(('column', 'type', 'meaning'), columns)}"
        )
    return {"settings.md": settings, "tables.md": tables}


if __name__ == "__main__":
    for file, text in pages().items():
        Path(__file__).with_name(file).write_text(text)
