"""A pretrained sentence encoder as ONNX, which needs neither Torch nor the network."""

from __future__ import annotations

import json
from collections.abc import Sequence

import numpy as np

from slatewise.infra.arrays import Array, Arrays, unit

QUERY_TOKENS = 64
BATCH_TOKENS = 512
_LETTERS_PER_TOKEN = 12  # more than any text has, so that a huge one need not be tokenised whole


class SentenceEncoder:
    """Encodes texts as vectors of length one, on one thread."""

    def __init__(self, arrays: Arrays) -> None:
        """Load what `models.pretrained.converted` made."""
        import onnxruntime
        from tokenizers import Tokenizer

        self.facts = json.loads(arrays["facts"].tobytes())
        self.dim: int = self.facts["dim"]
        self._tokenizer = Tokenizer.from_str(arrays["tokenizer"].tobytes().decode())
        self._tokenizer.no_padding()
        self._tokenizer.enable_truncation(self.facts["tokens"])
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 3
        self._session = onnxruntime.InferenceSession(arrays["onnx"].tobytes(), options)

    def _tokens(self, texts: Sequence[str], prompt: str, most: int) -> list[list[int]]:
        whole = (text[: _LETTERS_PER_TOKEN * most].encode(errors="replace").decode() for text in texts)
        found = (self._tokenizer.encode(self.facts[prompt] + text).ids or [0] for text in whole)
        return [ids if len(ids) <= most else [*ids[: most - 1], ids[-1]] for ids in found]

    def _encoded(self, tokens: list[list[int]], at_once: int) -> Array:
        """Run the texts of each length together, up to `at_once` tokens, so that there is no padding."""
        lengths, vectors = np.array(list(map(len, tokens))), np.zeros((len(tokens), self.dim), np.float32)
        for length in np.unique(lengths).tolist():
            rows, step = np.flatnonzero(lengths == length), max(at_once // length, 1)
            for some in (rows[at : at + step] for at in range(0, len(rows), step)):
                vectors[some] = self._session.run(None, {"tokens": np.array([tokens[row] for row in some])})[0]
        return unit(vectors).astype(np.float16)

    def documents(self, texts: Sequence[str]) -> Array:
        return self._encoded(self._tokens(texts, "document_prompt", self.facts["tokens"]), BATCH_TOKENS)

    def words(self, words: Sequence[str]) -> Array:
        return self._encoded(self._tokens(words, "query_prompt", QUERY_TOKENS), BATCH_TOKENS)

    def queries(self, queries: Sequence[str]) -> Array:
        """Encode each query alone. In a batch, the rounding to eight bits would depend on the others."""
        return self._encoded(self._tokens(queries, "query_prompt", QUERY_TOKENS), 1)
