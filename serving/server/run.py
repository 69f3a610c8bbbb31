"""Starts the server, on Uvicorn."""

from __future__ import annotations

import gc
import ipaddress
import logging
import os
import socket
from typing import Any

import uvicorn

from slatewise.infra.errors import BadInput
from slatewise.serving.server.app import application
from slatewise.serving.server.journal import Journal
from slatewise.serving.server.metrics import log
from slatewise.serving.server.releases import ReleaseSource
from slatewise.serving.server.service import Service

TOKEN, SHORTEST_TOKEN = "SLATEWISE_TOKEN", 16


def _bound(host: str, port: int, token: str | None) -> socket.socket:
    try:
        family, kind, protocol, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        if not token and not ipaddress.ip_address(address[0]).is_loopback:
            raise BadInput(f"--host {host} can be reached from other machines. Set {TOKEN} to a secret first.")
        bound = socket.socket(family, kind, protocol)
        bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        bound.bind(address)
    except (OSError, UnicodeError) as error:
        raise BadInput(f"Cannot listen on {host}:{port}: {error}. Choose another --host or --port.") from None
    return bound


def serve_on(bound: socket.socket, app: Any) -> None:
    # Uvicorn's access log would hold the queries of /recommend.
    config = uvicorn.Config(
        app,
        access_log=False,
        log_level="warning",
        proxy_headers=False,
        server_header=False,
        ws="none",
        timeout_keep_alive=75,
        timeout_graceful_shutdown=5,
    )
    gc.freeze()  # a collection that visits all that has been loaded would stall a request
    gc.set_threshold(20_000)
    bound.listen(config.backlog)
    log.info("Listening on http://%s:%d", *bound.getsockname()[:2])
    uvicorn.Server(config).run([bound])


def run(
    source: ReleaseSource, host: str, port: int, redis: str | None, prefix: str, deadline_ms: float, events_mb: int
) -> None:
    """Serve until a signal comes."""
    logging.basicConfig(format="%(asctime)s %(message)s")
    log.setLevel(logging.INFO)
    if (token := os.environ.get(TOKEN, "").strip()) and len(token) < SHORTEST_TOKEN:
        raise BadInput(f"{TOKEN} is too short to be a secret. Give it at least {SHORTEST_TOKEN} characters.")
    with _bound(host, port, token) as bound:
        service = Service(source, deadline_ms / 1000, events_mb << 20, Journal(redis, prefix) if redis else None)
        serve_on(bound, application(service, token))
