"""Ranks together the lists that wait at the same moment, since most of a list's cost is fixed."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Sequence
from time import perf_counter
from typing import NamedTuple

MOST_SIZE = 1600  # results in one batch


class _Waiting[Item, Answer](NamedTuple):
    item: Item
    size: int
    deadline: float
    answer: asyncio.Future[Answer]


class Batcher[Item, Answer]:
    """Calls `work` on all that has come since it last did. It never waits for more."""

    def __init__(self, work: Callable[[Sequence[Item]], Sequence[Answer]]) -> None:
        self._work = work
        self._waiting: list[_Waiting[Item, Answer]] = []

    def __call__(self, item: Item, size: int, deadline: float) -> asyncio.Future[Answer]:
        """Return the item's answer to come. It raises `TimeoutError` if its turn comes after the deadline."""
        loop = asyncio.get_running_loop()
        if not self._waiting:
            self._run_soon()
        self._waiting.append(_Waiting(item, size, deadline, loop.create_future()))
        return self._waiting[-1].answer

    def _run_soon(self) -> None:
        """Let the loop take two more turns first, or the last batch's answers would be sent only after this one."""
        loop = asyncio.get_running_loop()
        loop.call_soon(loop.call_soon, loop.call_soon, self._run)

    def _run(self) -> None:
        batch: list[_Waiting[Item, Answer]] = []
        size, now, (waiting, self._waiting) = 0, perf_counter(), (self._waiting, list[_Waiting[Item, Answer]]())
        for each in (each for each in waiting if not each.answer.cancelled()):
            if now > each.deadline:
                each.answer.set_exception(TimeoutError())
            else:
                (batch if size < MOST_SIZE else self._waiting).append(each)
                size += each.size
        if self._waiting:
            self._run_soon()
        self._answer(batch)

    def _answer(self, batch: list[_Waiting[Item, Answer]]) -> None:
        try:
            for each, answer in zip(batch, self._work([each.item for each in batch]), strict=True):
                each.answer.set_result(answer)
        except Exception as error:
            if len(batch) == 1:
                batch[0].answer.set_exception(error)
            for each in batch * (len(batch) > 1):  # one list's fault must not be the others'
                self._answer([each])
