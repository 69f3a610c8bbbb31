"""The server's Prometheus metrics and its log. Neither ever holds a query or a user's id."""

from __future__ import annotations

import logging
import traceback

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

log = logging.getLogger("slatewise.serve")
FALLBACKS = ("redis", "deadline", "error")
_SECONDS = (0.001, 0.002, 0.003, 0.005, 0.0075, 0.01, 0.02, 0.05, 0.1, 0.5, 2)


def log_fault(doing: str, error: BaseException) -> None:
    """Log where a fault was raised, without its message, which may quote a request."""
    log.error("%s failed with %s:\n%s", doing, type(error).__name__, "".join(traceback.format_tb(error.__traceback__)))


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        own: dict = {"namespace": "slatewise", "registry": registry}
        self.seconds = Histogram("request_seconds", "Time to answer.", ["path", "status"], buckets=_SECONDS, **own)
        self.fallbacks = Counter("fallbacks", "Lists that kept the engine's order.", ["reason"], **own)
        self.unknown_users = Counter("unknown_users", "Lists ranked with nothing known of their user.", **own)
        self.events = Counter("events", "Events that were posted, by what became of them.", ["outcome"], **own)
        self.release = Gauge("release", "The release that is served.", ["release"], **own)
        self.failed_loads = Counter("failed_loads", "Attempts to load another release that failed.", **own)
        self.window_events = Gauge("window_events", "Events in memory.", **own)
        self.waiting_events = Gauge("waiting_events", "Events that Redis has not yet taken.", **own)
        for reason in FALLBACKS:
            self.fallbacks.labels(reason)
