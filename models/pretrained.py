"""Converts a Sentence Transformers model to eight-bit ONNX. Run as `python -m … NAME FILE`, it may download it."""

from __future__ import annotations

import json
import logging
import sys
import tempfile
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
import torch
from torch import Tensor, nn

MOST_TOKENS = 512


class _Unpadded(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, tokens: Tensor) -> Any:
        return self.model({"input_ids": tokens, "attention_mask": torch.ones_like(tokens)})["sentence_embedding"]


def converted(name: str) -> dict[str, np.ndarray]:
    """Return the model of this hub name or folder as the arrays of a `SentenceEncoder`. None of its code is run."""
    from onnxruntime.quantization import QuantType, quantize_dynamic
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer(name, device="cpu", model_kwargs={"attn_implementation": "eager", "dtype": "float32"})
    if not hasattr(model.tokenizer, "backend_tokenizer"):
        raise ValueError("it is not a Transformer with a fast tokenizer")
    network, example = _Unpadded(model).eval(), torch.tensor([model.tokenizer("two words")["input_ids"]] * 2)
    with tempfile.TemporaryDirectory() as folder:
        whole, small = f"{folder}/whole.onnx", Path(folder, "small.onnx")
        axes = {"tokens": {0: "texts", 1: "length"}}
        torch.onnx.export(
            network, (example,), whole, input_names=["tokens"], dynamic_axes=axes, opset_version=17, dynamo=False
        )
        # Weights of seven bits cannot overflow on processors that lack VNNI.
        quantize_dynamic(whole, small, weight_type=QuantType.QInt8, per_channel=True, reduce_range=True)
        onnx = small.read_bytes()
    facts = {
        "dim": network(example).shape[1],
        "tokens": min(model.max_seq_length or MOST_TOKENS, MOST_TOKENS),
        "query_prompt": model.prompts.get("query") or "",
        "document_prompt": model.prompts.get("document") or model.prompts.get("passage") or "",
    }
    texts = {"facts": json.dumps(facts), "tokenizer": model.tokenizer.backend_tokenizer.to_str()}
    parts = {part: text.encode() for part, text in texts.items()} | {"onnx": onnx}
    return {part: np.frombuffer(content, np.uint8) for part, content in parts.items()}


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    try:
        safetensors.numpy.save_file(converted(sys.argv[1]), sys.argv[2])
    except Exception as error:  # whatever the hub or the model raises is the cause to report
        print(str(error).strip().partition("\n")[0] or type(error).__name__)
        sys.exit(1)
