"""`export`: the live release as files for the serving side."""

from __future__ import annotations

import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path

from slatewise.infra.errors import BadInput
from slatewise.infra.releases import Release, Releases
from slatewise.jobs.context import Context

MARKER = ".slatewise-export"
STARTERS = ("Dockerfile", "requirements.txt")  # where a team has its own, those stay


@dataclass(frozen=True)
class Options:
    url: str | None = None
    prefix: str = "slatewise"
    update_documents: bool = False
    states: bool = True


def _write(run: Context, kind: str, live: Release, folder: Path, options: Options) -> None:
    if kind == "redis":
        from slatewise.exports import redis

        redis.write(folder, run.lake, live, options.prefix, options.url)
    elif kind == "opensearch":
        from slatewise.exports import opensearch

        opensearch.write(folder, run.lake, live, options.update_documents)
    else:
        from slatewise.jobs.commands import export_models

        export_models.scorer(run, live, folder, options.states) if kind == "scorer" else export_models.judgments(
            run, kind, folder
        )


def _json_last(name: str) -> tuple[bool, str]:
    return name.endswith(".json"), name


def export(run: Context, kind: str, out: Path, options: Options) -> list[Path]:
    """Write an export to a temporary folder, then move its files into `out` in place of the last of its kind."""
    if out.is_file():
        raise BadInput(f"--out {out} is a file. Name a folder.")
    with run.reading():
        live, marker = Releases(run.lake).require_live(), out / f"{MARKER}-{kind}"
        out.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=out) as staging:
            _write(run, kind, live, Path(staging), options)
            earlier = marker.read_text().split() if marker.exists() else []
            theirs = [name for name in STARTERS if (out / name).exists() and name not in earlier]
            # A running server takes the scorer's JSON file as the sign that all the others are in place.
            names = sorted({path.name for path in Path(staging).iterdir()} - {*theirs}, key=_json_last)
            if clash := next((name for name in names if (out / name).exists() and name not in earlier), None):
                raise BadInput(f"{out / clash} exists and is not from an earlier export. Choose another --out.")
            marker.write_text("\n".join({*earlier, *names}))
            for name in sorted(earlier, key=_json_last, reverse=True):
                shutil.rmtree(out / name) if (out / name).is_dir() else (out / name).unlink(missing_ok=True)
            for name in names:
                Path(staging, name).rename(out / name)
            marker.write_text("\n".join(names))
    return [out / name for name in names]
