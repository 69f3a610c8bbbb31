"""Query keys, tokens and their hashes."""

from __future__ import annotations

import hmac
import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import lru_cache
from hashlib import blake2b
from itertools import pairwise

import numpy as np

from slatewise.infra.arrays import Array, Ragged

QUERY_TERMS = 32
SIGNATURE_BITS = 256

STOP_WORDS = frozenset(
    "a an and are as at be by for from in is it of on or that the to was with".split()  # noqa: SIM905
)

# Thai, Lao, Myanmar, Khmer, kana and Han are written without spaces.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff"
_EMOJI = "\u2600-\u27bf\U0001f300-\U0001faff"
_INDIC = "\u0900-\u0963\u0966-\u0dff"  # their vowel signs are marks, which \w leaves out
_TOKEN = re.compile(f"([{_UNSPACED}]+)|([{_EMOJI}]|(?:[^\\W_{_UNSPACED}]|[{_INDIC}])+)")
_ACCENTS = re.compile("[\u0300-\u036f]")
_ONES = np.ones(SIGNATURE_BITS // 64, np.float32)


def query_key(text: str) -> str:
    """Return the published form of a query: NFKC, lower case, white space collapsed."""
    return " ".join(unicodedata.normalize("NFKC", text).lower().split())


@lru_cache(maxsize=4096)
def plain(name: str) -> str:
    """Return a column's or an action's name without its case, spaces or punctuation."""
    return re.sub(r"[\W_]+", "", name.lower())


def tokens(text: str) -> list[str]:
    """Split text into words without accents or stop words, or into character pairs where a script has no spaces."""
    text = query_key(text)
    if not text.isascii():
        text = unicodedata.normalize("NFC", _ACCENTS.sub("", unicodedata.normalize("NFD", text)))
    found: list[str] = []
    for run, word in _TOKEN.findall(text):
        found += [word] if word else [a + b for a, b in pairwise(run)] or [run]
    return [token for token in found if token not in STOP_WORDS] or found


def trigrams(words: Sequence[str]) -> list[str]:
    """Return character trigrams across word boundaries, so that `note book` is near `notebook`."""
    joined = f"<{''.join(words)}>"
    return [joined[i : i + 3] for i in range(len(joined) - 2)]


@lru_cache(maxsize=1 << 18)
def key_of(text: str) -> int:
    """Hash text to a 64-bit key that is the same in every process. Empty text has key 0."""
    digest = blake2b(text.encode(errors="surrogatepass"), digest_size=8).digest()
    return int.from_bytes(digest, "little", signed=True) if text else 0


def keyed_hash(key: str, text: str) -> str:
    """Hash a user's id so that only someone with the key can test a guess at it."""
    return hmac.digest(key.encode(), text.encode(errors="replace"), "sha256").hex()


def keys_of(texts: Iterable[str]) -> Array:
    return np.fromiter(map(key_of, texts), np.int64)


def key_rows(rows: Iterable[Iterable[str]]) -> Ragged:
    return Ragged.of([list(map(key_of, row)) for row in rows])


def query_terms(queries: Iterable[str]) -> Ragged:
    """Return the keys of each query's distinct words."""
    return key_rows(list(dict.fromkeys(tokens(query)))[:QUERY_TERMS] for query in queries)


def signatures(texts: Sequence[str]) -> Array:
    """Return a bit set of each text's hashed trigrams, so that a sub-word match is a bitwise AND."""
    grams = key_rows(trigrams(tokens(text))[:80] for text in texts)
    bits = np.zeros((len(texts), SIGNATURE_BITS), np.uint8)
    bits[grams.owner, grams.values % SIGNATURE_BITS] = 1
    return np.packbits(bits, axis=1).view(np.uint16)


def bits_set(signature: Array) -> Array:
    return np.asarray(np.bitwise_count(signature.view(np.uint64)) @ _ONES)
