"""Saves and loads a network as safetensors, with its configuration inside."""

from __future__ import annotations

import json
from dataclasses import asdict
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from slatewise.models.base import TrainableModel
from slatewise.models.boosts import Boosts, BoostsConfig
from slatewise.models.hrnn import PersonalRanker, RankerConfig
from slatewise.models.matcher import Matcher, MatcherConfig, PanelConfig, PanelRanker
from slatewise.models.next_item import NextItem, NextItemConfig
from slatewise.models.seq2slate import Seq2Slate, SlateConfig

# Each network's class and configuration class, by the name under which it is stored.
_KINDS: dict[str, tuple[Any, Any]] = {
    "Ranker": (PersonalRanker, RankerConfig),
    "Matcher": (Matcher, MatcherConfig),
    "PanelRanker": (PanelRanker, PanelConfig),
    "Seq2Slate": (Seq2Slate, SlateConfig),
    "NextItem": (NextItem, NextItemConfig),
    "Boosts": (Boosts, BoostsConfig),
}


def dumps(tensors: dict[str, Tensor], facts: dict[str, Any]) -> bytes:
    """Serialise tensors as safetensors, with `facts` inside as JSON."""
    encoded = torch.frombuffer(bytearray(json.dumps(facts).encode()), dtype=torch.uint8)
    return safetensors.torch.save(
        {name: value.detach().cpu().clone() for name, value in tensors.items()} | {"json": encoded}
    )


def loads(content: bytes) -> tuple[dict[str, Tensor], dict[str, Any]]:
    tensors = safetensors.torch.load(content)
    return tensors, json.loads(tensors.pop("json").numpy().tobytes())


def save(model: TrainableModel) -> bytes:
    [kind] = [name for name, (network, _) in _KINDS.items() if type(model) is network]
    return dumps(model.state_dict(), {"kind": kind, "config": asdict(model.config)})  # type: ignore[call-overload]


def load(content: bytes) -> Any:
    tensors, facts = loads(content)
    network, config = _KINDS[facts["kind"]]
    model = network(config(**facts["config"]))
    model.load_state_dict(tensors)
    return model.eval()
