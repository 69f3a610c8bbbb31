"""`simulate`: a shop's logs, catalogues and settings."""

from __future__ import annotations

import json
from pathlib import Path

import tomli_w

from slatewise.infra import session
from slatewise.infra.delta import SPARK_FILE
from slatewise.infra.errors import BadInput
from slatewise.infra.frames import cached
from slatewise.simulator import formats, stock
from slatewise.simulator.shop import Shop
from slatewise.simulator.trade import TradingShop


def _of_trade(log_format: str, logs: list[str]) -> str:
    """Return the settings that name a trading shop's further columns in one of its logs."""
    if log_format in ("views", "metarank") or (log_format == "clicks" and "searches" in logs):
        return ""
    return 'context = ["colour"]\n' + 'result_attributes = ["discount"]\n' * (log_format != "clicks")


def write_catalogues(out: Path, shop: Shop, logs: list[str]) -> Path:
    """Write the shop's catalogues and a settings file, and return the path of the settings."""
    catalogues = {"documents": shop.stock.documents(), "entities": stock.entities(), "relations": stock.relations()}
    if trades := isinstance(shop, TradingShop):
        catalogues["users"] = shop.users()
    out.mkdir(parents=True, exist_ok=True)
    for name, rows in catalogues.items():
        (out / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    sections: dict[str, dict] = {name: {"path": f"{name}.jsonl"} for name in catalogues}
    sections["documents"]["attributes"] = ["brand", "price"]
    if trades:
        sections["users"]["attributes"] = ["tier"]
    written = tomli_w.dumps({"lake": "lake", "simulated": True}) + "".join(
        f'\n[[logs]]\nformat = "{name}"\npath = "logs/{name}"\n' + _of_trade(name, logs) * trades for name in logs
    )
    (out / "slatewise.toml").write_text(f"{written}\n{tomli_w.dumps(sections)}")
    return out / "slatewise.toml"


def is_simulation(out: Path) -> bool:
    return (out / "slatewise.toml").exists() and "\nsimulated = true" in (out / "slatewise.toml").read_text()


def _is_replaceable(out: Path) -> bool:
    """Return whether the folder is new or empty, or a simulation to whose logs nobody has added a file."""
    if not out.exists() or (out.is_dir() and not any(out.iterdir())):
        return True
    logs = (file.name for file in (out / "logs").rglob("*") if file.is_file() and "_temporary" not in file.parts)
    return is_simulation(out) and all(SPARK_FILE.fullmatch(name) or "_SUCCESS" in name for name in logs)


def simulate(out: Path, shop: Shop, log_format: str = "searches") -> Path:
    if not _is_replaceable(out):
        raise BadInput(f"{out} holds files that are not a simulation's. Choose an empty folder for --out.")
    with cached(formats.searches(session.start(), shop)) as rows:
        logs = formats.as_format(rows, log_format)
        config = write_catalogues(out, shop, list(logs))
        for name, frame in logs.items():
            frame.write.partitionBy("date").json(str(out.resolve() / "logs" / name), "overwrite")
    return config
