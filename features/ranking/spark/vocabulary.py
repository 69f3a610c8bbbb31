"""Makes a vector space from the catalogue and the queries, and the ranker's catalogue in that space."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Iterator

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from slatewise.features import activity
from slatewise.features.ranking.bodies import ALL_TERMS, LEAST_TERMS, MOST_TERMS
from slatewise.features.ranking.spark.pipeline import FeaturePipeline
from slatewise.features.ranking.text_encoders import WordVectors
from slatewise.features.ranking.vector_space import (
    BLANK_DOCUMENT,
    DOCUMENT_TERMS,
    DOCUMENT_WORDS,
    VectorSpace,
    traits_of,
    words_of,
)
from slatewise.infra.arrays import Array, Arrays, IdMap, stacked, unit
from slatewise.infra.clock import SESSION_GAP
from slatewise.infra.errors import BadInput
from slatewise.infra.frames import cached, exempt_from_gc, on_executor
from slatewise.infra.settings import Settings
from slatewise.infra.store import Place, pack, unpack
from slatewise.infra.text import keys_of, query_key, tokens

CORPUS_WORDS = 1_500_000
SENTENCE_WORDS = 256
MOST_NUMBERS = 16
LEAST_IMPRESSIONS = 10


def _sentences(searches: DataFrame, documents: DataFrame) -> DataFrame:
    """Return (words, user): each document's words with no user, and the words of each user's half hour of queries."""

    def of_documents(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            words = [words_of(row)[:SENTENCE_WORDS] + traits_of(row) for row in batch.to_pylist()]
            yield pa.record_batch(
                [pa.array(words, pa.list_(pa.string())), pa.nulls(len(words), pa.int64())], ["words", "user"]
            )

    def of_queries(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            words = [list(dict.fromkeys(tokens(text[:1000]))) for text in batch["text"].to_pylist()]
            yield pa.record_batch([pa.array(words, pa.list_(pa.string())), batch["user"]], ["words", "user"])

    # All who have no id count as one person.
    visit = F.when(F.isnull("user_id"), F.col("search_key")).otherwise(F.floor(F.col("time") / SESSION_GAP))
    visits = searches.where("query != ''").groupBy(F.xxhash64("user_id").alias("user"), visit)
    from_queries = visits.agg(F.array_join(F.sort_array(F.collect_set("query")), " ").alias("text"))
    schema = "words array<string>, user long"
    from_documents = documents.select("title", "text", "categories").mapInArrow(of_documents, schema)
    return from_documents.union(from_queries.select("text", "user").mapInArrow(of_queries, schema)).where(
        "size(words) > 0"
    )


def skip_gram(sentences: list[list[str]], counts: dict[str, int], dim: int, seed: int, epochs: int = 5) -> Array:
    """Train word2vec, and return unit vectors in the order of `counts`. One thread lets a seed fix them."""
    from gensim.models import Word2Vec

    model = exempt_from_gc(Word2Vec)(vector_size=dim, sg=1, min_count=1, workers=1, seed=seed)
    model.build_vocab_from_freq(counts)
    model.train(sentences, total_examples=len(sentences), epochs=epochs)
    vectors = model.wv[list(counts)]
    return levelled(vectors - vectors.mean(axis=0) * (len(counts) > 1))


def levelled(vectors: Array) -> Array:
    """Return unit vectors in which no direction has more variance than the fourth largest.

    In word2vec's own, one direction, which mostly tells common words from rare ones, can outweigh all the rest.
    """
    vectors = unit(vectors)
    variances, axes = np.linalg.eigh((vectors.T @ vectors).astype(np.float64))
    if len(vectors) < 2 * len(axes) or len(axes) < 8:
        return vectors
    return unit(vectors @ (axes * np.sqrt(variances[-4] / np.maximum(variances, variances[-4]))) @ axes.T)


def _given_vectors(file: Place, most: int) -> tuple[list[str], Array]:
    from gensim.models import KeyedVectors

    try:
        given = KeyedVectors.load_word2vec_format(file.url, limit=most)
    except (OSError, ValueError, EOFError) as error:
        raise BadInput(f"vectors.words: {file} is not in word2vec's text format ({error}).") from None
    rows = {
        word: at
        for at, key in reversed(list(enumerate(given.index_to_key)))
        if len(found := tokens(query_key(key))) == 1
        for word in found
    }
    return list(rows), unit(given.vectors[list(rows.values())])


def _word_vectors(sentences: DataFrame, settings: Settings, dim: int) -> tuple[list[str], Array, Array]:
    """Return the words, their vectors and their IDF. A word that few people typed and no document has is left out."""
    spark = sentences.sparkSession
    count, size = sentences.agg(F.count("*"), F.sum(F.size("words"))).collect()[0]
    words = (
        sentences.select(F.explode(F.array_distinct("words")).alias("word"), "user")
        .groupBy("word")
        .agg(
            F.count("*").alias("count"), F.countDistinct("user").alias("users"), F.max(F.isnull("user")).alias("public")
        )
    )
    common = words.where(F.col("public") | (F.col("users") >= settings.min_users))
    top = common.orderBy(F.desc("count"), "word").limit(settings.vectors.max_words).toArrow()
    counts = dict(zip(top["word"].to_pylist(), top["count"].to_pylist(), strict=True))
    if settings.vectors.words:
        vocabulary, vectors = _given_vectors(
            Place(settings.vectors.words, settings.storage), settings.vectors.max_words
        )
    elif counts:
        share = F.pmod(F.xxhash64("words", "user"), F.lit(1 << 20)) < CORPUS_WORDS / size * (1 << 20)
        corpus = (
            sentences.where(share)
            .select("words", F.xxhash64("words", "user").alias("draw"))
            .toArrow()
            .sort_by("draw")["words"]
            .combine_chunks()
        )
        epochs = int(np.clip(CORPUS_WORDS // size, 5, 15))
        vocabulary, vectors = (
            list(counts),
            on_executor(spark, lambda: skip_gram(corpus.to_pylist(), counts, dim, settings.seed, epochs)),
        )
    else:
        vocabulary, vectors = [], np.zeros((0, dim), np.float32)
    idf = np.log((2 + count) / np.array([1, *(counts.get(word, 1) for word in vocabulary)]))
    return vocabulary, np.pad(vectors, ((1, 0), (0, 0))), idf.astype(np.float32)


def impressions(searches: DataFrame) -> DataFrame:
    """Return (doc_id, shown), each document's impressions. Choosing documents by clicks would leak the label."""
    return (
        searches.select(F.explode(activity.engine_order()).alias("doc_id"))
        .groupBy("doc_id")
        .agg(F.count("*").alias("shown"))
    )


def most_shown(documents: DataFrame, pipeline: FeaturePipeline, most: int) -> DataFrame:
    """Return the documents, or of a larger catalogue those that were shown most often."""
    if documents.count() <= most:
        return documents
    return (
        documents.join(impressions(pipeline.searches), "doc_id", "left").orderBy(F.desc("shown"), "doc_id").limit(most)
    )


def _body(documents: DataFrame, most: int) -> tuple[int, ...]:
    """Return a `VectorSpace`'s `body`: nothing, unless a twentieth of the documents outrun their first words."""
    length = F.least(F.size(F.split(F.concat_ws(" ", "title", "text"), r"\s+")), F.lit(DOCUMENT_WORDS))
    count, long, usual = documents.agg(
        F.count("*"), F.count_if(length > 1.5 * DOCUMENT_TERMS), F.avg(length)
    ).collect()[0]
    if long <= count / 20:
        return ()
    return int(np.clip(ALL_TERMS // min(count, most), LEAST_TERMS, MOST_TERMS)), round(usual)


def make_space(
    searches: DataFrame, documents: DataFrame, settings: Settings
) -> tuple[VectorSpace, dict[str, list[str]]]:
    """Return the space, and the text of its `words`, `embedded` ids and `numbers`, from the train period."""
    widths = [
        row[0] for row in documents.where("vector is not null").select(F.size("vector")).distinct().limit(3).collect()
    ]
    with cached(_sentences(searches, documents)) as sentences:
        words, vectors, idf = _word_vectors(sentences, settings, widths[0] if widths else settings.vectors.dim)
    if set(widths) - {vectors.shape[1]}:
        raise BadInput(
            f"The documents' vectors have widths {widths}, and the word vectors {vectors.shape[1]}. All must have one"
            " width."
        )
    values = documents.select(F.explode("numbers").alias("name", "value"))
    quantiles = values.groupBy("name").agg(
        F.count("*").alias("count"),
        F.percentile_approx("value", np.linspace(0, 1, 17).tolist(), 100_000).alias("quantiles"),
    )
    numbers = quantiles.orderBy(F.desc("count"), "name").limit(MOST_NUMBERS).collect()
    with_content = documents.where("title is not null or text is not null or vector is not null")
    bare = impressions(searches).where(F.col("shown") >= LEAST_IMPRESSIONS).join(with_content, "doc_id", "left_anti")
    embedded = bare.orderBy(F.desc("shown"), "doc_id").limit(settings.vectors.max_ids).toArrow()["doc_id"].to_pylist()
    levels = np.array([row["quantiles"] for row in numbers], np.float64).reshape(len(numbers), 17)
    space = VectorSpace(
        IdMap(keys_of(words)),
        idf,
        WordVectors(vectors, idf),
        IdMap(keys_of(embedded)),
        keys_of(row["name"] for row in numbers),
        levels,
        body=_body(documents, settings.vectors.max_documents),
    )
    return space, {"words": words, "embedded": embedded, "numbers": [row["name"] for row in numbers]}


def make_catalogue(documents: DataFrame, space: Callable[[], VectorSpace]) -> tuple[Arrays, list[str]]:
    """Return the arrays of a `Catalogue`, and its document ids. The caller caps `documents`."""

    def featurize(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            rows = batch.to_pylist()
            yield pa.RecordBatch.from_pydict(
                {"ids": [json.dumps([row["doc_id"] for row in rows])], "arrays": [pack(space().featurize(rows))]}
            )

    cores = documents.sparkSession.sparkContext.defaultParallelism
    featurized = (
        documents.repartition(cores, "doc_id").mapInArrow(featurize, "ids string, arrays binary").toArrow().to_pylist()
    )
    parts = [space().featurize([BLANK_DOCUMENT]), *(unpack(row["arrays"]) for row in featurized)]
    ids = ["", *(doc for row in featurized for doc in json.loads(row["ids"]))]
    return stacked(parts), ids
