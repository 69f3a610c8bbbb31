"""A handler that reads its request and does nothing, on the server's own framework and settings."""

from __future__ import annotations

import logging
import socket

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from slatewise.serving.server.run import serve_on


async def nothing(request: Request) -> Response:
    await request.body()
    return Response(b"{}", media_type="application/json")


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO)
    serve_on(socket.create_server(("127.0.0.1", 0)), Starlette(routes=[Route("/rerank", nothing, methods=["POST"])]))
