"""Encoding a catalogue's text, against Sentence Transformers with the same model. Each side has every core.

python -m benchmarks.encoding DOCUMENTS.jsonl [--encoder NAME] [--texts N]
"""

from __future__ import annotations

import os
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import click
import numpy as np
import pandas as pd

from slatewise.features.sentence_encoder import SentenceEncoder
from slatewise.infra import encoders
from slatewise.infra.settings import Text
from slatewise.infra.store import unpack


@click.command(help=__doc__)
@click.argument("documents", type=Path)
@click.option("--encoder", default=encoders.DEFAULT)
@click.option("--texts", "count", default=2000)
def main(documents: Path, encoder: str, count: int) -> None:
    from sentence_transformers import SentenceTransformer

    rows = pd.read_json(documents, lines=True, nrows=count).reindex(columns=["title", "text"]).fillna("")
    texts, cores = [". ".join(filter(None, row)) for row in rows.to_numpy().tolist()], os.cpu_count() or 1
    arrays = unpack(encoders.fetched(Text(encoder=encoder)).read_bytes())
    workers, peer = [SentenceEncoder(arrays) for _ in range(cores)], SentenceTransformer(encoder, device="cpu")

    def ours() -> np.ndarray:
        with ThreadPoolExecutor(cores) as pool:
            parts = (part.tolist() for part in np.array_split(np.array(texts, object), cores))
            return np.vstack(list(pool.map(SentenceEncoder.documents, workers, parts)))

    sides, ratios = (ours, partial(peer.encode_document, texts, normalize_embeddings=True)), []
    for _ in range(3):
        seconds, vectors = [], []
        for side in sides:
            started = time.perf_counter()
            vectors.append(side())
            seconds.append(time.perf_counter() - started)
        ratios.append(seconds[1] / seconds[0])
    print(
        f"{np.median(ratios):.2f}x ({min(ratios):.2f} to {max(ratios):.2f}); {len(texts) / seconds[0]:.0f} texts a"
        f" second; mean cosine with the peer's vectors {np.vecdot(*vectors).mean():.3f}"
    )


if __name__ == "__main__":
    main()
