"""`export`: the live release as files for the serving side."""

from __future__ import annotations

import shutil
import tempfile
from pathlib import Path

from infra.errors import BadInput
from infra.releases import Releases
from jobs.context import Context

MARKER = ".slatewise-export"


def export(run: Context, kind: str, out: Path, url: str | None = None) -> str:
    """The files are made aside and then moved in, replacing those of an earlier export of this kind."""
    live, marker = Releases(run.lake).require_live(), out / f"{MARKER}-{kind}"
    if out.is_file():
        raise BadInput(f"--out {out} is a file. Name a folder.")
    out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=out) as made, run.caches:
        if kind in ("redis", "opensearch"):
            from scoring.exports import stores

            (
                stores.write_redis(Path(made), run.lake, live, url)
                if kind == "redis"
                else stores.write_opensearch(Path(made), run.lake, live)
            )
        else:
            from jobs import export_models

            (
                export_models.scorer(run, Path(made))
                if kind == "scorer"
                else export_models.judgments(run, kind, Path(made))
            )
        earlier, names = (
            marker.read_text().split() if marker.exists() else [],
            sorted(path.name for path in Path(made).iterdir()),
        )
        if clash := next((name for name in names if (out / name).exists() and name not in earlier), None):
            raise BadInput(f"{out / clash} exists and is not from an earlier export. Choose another --out.")
        marker.write_text("\n".join({*earlier, *names}))
        for name in earlier:
            shutil.rmtree(out / name) if (out / name).is_dir() else (out / name).unlink(missing_ok=True)
        for name in names:
            Path(made, name).rename(out / name)
    return f"Exported {live.release} to {out}: {', '.join(names[:12])}" + (
        "; Redis has been switched to it." if url and kind == "redis" else ""
    )
