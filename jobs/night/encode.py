"""The part of `featurize` that needs the pretrained text encoder."""

from __future__ import annotations

from functools import cached_property

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from slatewise.features import artefacts
from slatewise.features.artefacts import Artefacts, LoadedArtefacts
from slatewise.features.encodings import Encodings, as_vectors, encoded, joined_text
from slatewise.features.entities.statistics import Entities, EntityStatistics
from slatewise.features.ranking.meaning_space import MeaningSpace
from slatewise.infra import encoders
from slatewise.infra.arrays import Arrays, IdMap
from slatewise.infra.lake import ENCODINGS
from slatewise.infra.plan import Plan, digest
from slatewise.infra.progress import say
from slatewise.infra.text import keys_of
from slatewise.jobs.context import Context
from slatewise.scoring import vector_index

MOST_WORDS = MOST_QUERIES = 50_000
AXES_FROM = 20_000  # documents


class Encoding:
    """Encodes what a release needs: its documents, entities, words and queries. It reuses all that it can."""

    def __init__(self, run: Context, plan: Plan, live: Plan | None) -> None:
        """Put the encoder among the release's files. Only if the live release lacks it need it be fetched."""
        assert run.settings.text and plan.facts.encoder
        self.run, self.plan, self.folder = run, plan, run.models(plan.release)
        self.live = live if live and live.facts.encoder == plan.facts.encoder else None
        if not self._copied(artefacts.ENCODER):
            say(f"featurize: loading the text encoder {run.settings.text.encoder}")
            (self.folder / artefacts.ENCODER).write(encoders.fetched(run.settings.text).read_bytes())
        self.files = files = Artefacts(self.folder)
        self._table = Encodings(run.lake.table(ENCODINGS), plan.facts.encoder, lambda: files().encoder)
        self._dim = files().encoder.dim

    def _copied(self, name: str) -> bool:
        if self.live and (file := self.run.models(self.live.release) / name).exists():
            (self.folder / name).write(file.read())
            return True
        return False

    def _update(self, kind: str, texts: DataFrame) -> Encodings:
        say(f"featurize: encoding new {kind}")
        self.plan.facts.encoded[kind] = self._table.update(kind, texts, self.run.keep)
        return self._table

    @cached_property
    def _catalogues(self) -> Encodings:
        """The table, once it has the text of every document and entity."""
        texts = self.run.read("clean/documents").select(joined_text("title", "text"))
        if self.run.settings.entities:
            texts = texts.union(self.run.read("clean/entities").select(joined_text("name", "description")))
        return self._update("documents", texts)

    def of_documents(self, documents: DataFrame) -> DataFrame:
        """Add the column `encoding`."""
        return self._catalogues.added_to(documents, "documents", joined_text("title", "text"))

    def space(self, documents: DataFrame, words: list[str]) -> MeaningSpace | None:
        """Return the ranker's space of meaning, unless no document has text. `words` come commonest first."""
        drawn = self.of_documents(documents).where("encoding is not null").orderBy(F.xxhash64("doc_id"), "doc_id")
        if not len(sample := as_vectors(drawn.select("encoding").limit(AXES_FROM).toArrow()["encoding"], self._dim)):
            return None
        texts = pa.array(["" if "=" in word else word for word in words[:MOST_WORDS]], pa.string())
        rows = self.run.spark.createDataFrame(pa.table({"text": texts, "row": np.arange(len(texts))}))
        found = self._update("words", rows.select("text")).added_to(rows, "words", F.col("text")).toArrow()
        return MeaningSpace.fit(sample, as_vectors(found.sort_by("row")["encoding"], self._dim))

    def index_entities(self, entities: Entities, known: DataFrame) -> None:
        """Store the index of the entities' encodings, if any has text. `known` has their ids."""
        import faiss

        run, facts = self.run, self.plan.facts
        if not run.settings.entities:
            return
        facts.entities = digest(run.ledger().catalogues["entities"]["digest"], entities.ids, run.settings.matcher)
        if self.live and self.live.facts.entities == facts.entities and self._copied(artefacts.MEANING_INDEX):
            return
        rows = run.read("clean/entities").join(known, "entity_id", "left_semi")
        rows = self._catalogues.added_to(rows, "documents", joined_text("name", "description"))
        found = rows.select("entity_id", "encoding").toArrow().sort_by("entity_id")["encoding"]
        if found.null_count < len(found):
            vectors = as_vectors(found, self._dim).astype(np.float32)
            index, _ = vector_index.build(vectors, run.settings.matcher.exact_below, run.settings.seed, halved=True)
            (self.folder / artefacts.MEANING_INDEX).write(faiss.serialize_index(index).tobytes())

    def of_queries(self, statistics: EntityStatistics) -> Arrays:
        """Return the `encodings` of the statistics' commonest queries."""
        people = np.bincount(statistics.pairs["query"], statistics.pairs["users"], len(statistics.queries))
        queries = [statistics.queries[at] for at in np.argsort(-people, kind="stable")[:MOST_QUERIES].tolist()]
        keys, vectors, files = keys_of(queries), np.zeros((len(queries), self._dim), np.float16), self.files
        rows = np.zeros(len(keys), np.int64)
        if self.live and self.live.entities:
            earlier = LoadedArtefacts(self.run.models(self.live.release)).statistics.encodings
            rows = IdMap(earlier["encoded_keys"])(keys)
            vectors[rows > 0] = earlier["encoded"][rows[rows > 0] - 1]
        self.plan.facts.encoded["queries"] = len(new := np.flatnonzero(rows == 0))
        if len(new):
            asked = self.run.spark.createDataFrame(pa.table({"key": new, "text": [queries[at] for at in new.tolist()]}))
            made = encoded(asked, len(new), lambda some: files().encoder.queries(some)).toArrow()
            vectors[made["key"].to_numpy()] = as_vectors(made["encoding"], self._dim)
        return {"encoded_keys": keys, "encoded": vectors}
