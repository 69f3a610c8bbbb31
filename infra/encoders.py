"""The text encoders that have been fetched and converted, in the user's cache."""

from __future__ import annotations

import hashlib
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from slatewise.infra.errors import BadInput
from slatewise.infra.jars import cache
from slatewise.infra.settings import Text

DEFAULT = "sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"


def identity(text: Text) -> str:
    """Return a digest of the encoder's hub name, or of all that its folder holds."""
    if not os.path.isabs(text.encoder):
        return hashlib.sha256(text.encoder.encode()).hexdigest()[:16]
    if not (folder := Path(text.encoder)).is_dir():
        raise BadInput(f"text.encoder: there is no folder {folder}.")
    digest = hashlib.sha256()
    for file in sorted(folder.rglob("*")):
        if file.is_file() and not any(part.startswith(".") for part in file.relative_to(folder).parts):
            with file.open("rb") as opened:
                digest.update(hashlib.file_digest(opened, "sha256").digest())
    return digest.hexdigest()[:16]


def cached(text: Text) -> Path:
    return cache() / "encoders" / f"{identity(text)}.safetensors"


def fetched(text: Text) -> Path:
    """Return the converted encoder's file. It is made in another process, which is stopped if it takes too long."""
    if (file := cached(text)).exists():
        return file
    file.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=file.parent) as scratch:
        command = [sys.executable, "-m", "slatewise.models.pretrained", text.encoder, f"{scratch}/made"]
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
        try:
            done = subprocess.run(
                command, cwd=scratch, env=environment, capture_output=True, text=True, timeout=text.fetch_seconds
            )
            cause = done.returncode and (done.stdout.strip() or done.stderr.strip() or "it crashed").splitlines()[-1]
        except subprocess.TimeoutExpired:
            cause = f"it took over text.fetch_seconds, {text.fetch_seconds}"
        if cause:
            raise BadInput(
                f"text.encoder: cannot load {text.encoder} ({cause}). Name a Sentence Transformers model that is a"
                " Transformer, not a static one: on the hub, or with no internet in a folder. Or remove [text]."
            )
        os.replace(f"{scratch}/made", file)
    return file
