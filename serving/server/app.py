"""The server's routes, on Starlette."""

from __future__ import annotations

import asyncio
import hmac
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from time import perf_counter
from typing import Any

import msgspec
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from slatewise.serving.server import messages
from slatewise.serving.server.journal import UNREACHABLE
from slatewise.serving.server.messages import Health, Problem, Recommended, Refusal
from slatewise.serving.server.metrics import log_fault
from slatewise.serving.server.service import Service

Handler = Callable[[Request], Awaitable[Any]]


def _json(content: Any, status: int = 200, headers: Any = None) -> Response:
    return Response(msgspec.json.encode(content), status, headers, "application/json")


async def _body(request: Request, most: int) -> bytes:
    too_large, body = Refusal(f"The body is over {most:,} bytes.", 413), bytearray()
    if int(request.headers.get("content-length", 0)) > most:
        raise too_large
    async for chunk in request.stream():
        body += chunk
        if len(body) > most:
            raise too_large
    return bytes(body)


def _admit(request: Request, token: str | None) -> None:
    if token:
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not hmac.compare_digest(given.strip().encode("latin-1"), token.encode()):
            raise Refusal("Send the token in the header `Authorization: Bearer …`.", 401)
    elif "origin" in request.headers:  # any web page could otherwise post events to the loopback address
        raise Refusal("A request with the header `Origin` needs a server with a token.", 403)


def application(service: Service, token: str | None) -> Starlette:
    async def rerank(request: Request) -> Any:
        body, started = await _body(request, messages.REQUEST_BYTES), perf_counter()
        return await service.rerank(*messages.read(body, messages.RerankRequest), started)

    async def events(request: Request) -> Any:
        return await service.count(*messages.read(await _body(request, messages.EVENTS_BYTES), messages.Events))

    async def recommend(request: Request) -> Any:
        query, top = request.query_params.get("query"), request.query_params.get("top", "10")
        if query is None or len(query) > messages.LONGEST_QUERY:
            raise Refusal(f"`query` must be given, and be of at most {messages.LONGEST_QUERY:,} characters.")
        if not (top.isdecimal() and len(top) < 9 and 1 <= int(top) <= messages.MOST_ENTITIES):
            raise Refusal(f"`top` must be a whole number from 1 to {messages.MOST_ENTITIES}.")
        return Recommended(*service.today.loaded.scorer.recommended(query, int(top)), service.release)

    async def health(_: Request) -> Any:
        return Health(service.release, service.journal.is_up if service.journal else None)

    async def metrics(_: Request) -> Any:
        return Response(generate_latest(service.metrics.registry), media_type=CONTENT_TYPE_LATEST)

    async def openapi(_: Request) -> Any:
        return messages.openapi()

    def route(method: str, path: str, handler: Handler) -> Route:
        async def answer(request: Request) -> Response:
            started = perf_counter()
            try:
                if handler is not health:
                    _admit(request, token)
                response = found if isinstance(found := await handler(request), Response) else _json(found)
            except Refusal as refusal:
                challenge = {"WWW-Authenticate": "Bearer"} if refusal.status == 401 else None
                response = _json(Problem(str(refusal)), refusal.status, challenge)
            except ClientDisconnect:
                response = _json(Problem("The body was cut short."), 400)
            except Exception as error:
                log_fault(path, error)
                response = _json(Problem("The server failed. Its log says where."), 500)
            service.metrics.seconds.labels(path, response.status_code).observe(perf_counter() - started)
            return response

        return Route(path, answer, methods=[method])

    async def not_routed(_: Request, error: Any) -> Response:
        return _json(Problem(f"{error.detail}. See /openapi.json."), error.status_code, error.headers)

    @asynccontextmanager
    async def lifespan(_: Starlette) -> AsyncIterator[None]:
        if service.journal:
            await service.today.keep_up()
        tasks = [asyncio.create_task(follow()) for follow in (service.follow_redis, service.follow_releases)]
        yield
        for task in tasks:
            task.cancel()
        if service.journal:
            with suppress(*UNREACHABLE):
                await service.journal.flush()
                await service.journal.close()

    routes = [route("POST", "/rerank", rerank), route("POST", "/events", events), route("GET", "/recommend", recommend)]
    routes += [
        route("GET", "/health", health),
        route("GET", "/metrics", metrics),
        route("GET", "/openapi.json", openapi),
    ]
    return Starlette(routes=routes, lifespan=lifespan, exception_handlers={HTTPException: not_routed})
