"""Calls and notifications in both directions, as JSON lines."""

import asyncio
import json
import logging
from collections.abc import Callable, Mapping
from itertools import count
from types import CoroutineType
from typing import Any

log = logging.getLogger("dsh_hooks")
Handler = Callable[[Any], Any]
_decode = json.JSONDecoder().raw_decode


class PeerError(Exception):
    """The other side answered with an error, or is gone."""

    def __init__(self, message: str, code: object = None) -> None:
        super().__init__(message)
        self.code = code


class Peer(asyncio.Protocol):
    """Feed it bytes. Handlers are plain or async functions of a message's `params`."""

    def __init__(self, write: Callable[[bytes], object], handlers: Mapping[str, Handler]) -> None:
        self.closed = asyncio.Event()
        self._write = write
        self._handlers = handlers
        self._ids = count(1)
        self._calls: dict[int, asyncio.Future[Any]] = {}
        self._served: dict[int, asyncio.Task[None]] = {}
        self._partial = bytearray()

    def data_received(self, data: bytes) -> None:
        self._partial += data
        if b"\n" in data:
            lines, _, self._partial = self._partial.rpartition(b"\n")
            for line in lines.decode(errors="replace").split("\n"):
                self._receive(line)

    def connection_lost(self, exc: Exception | None) -> None:
        self.closed.set()
        for call in self._calls.values():
            if not call.done():
                call.set_exception(PeerError("dsh has exited"))
        for task in self._served.values():
            task.cancel()

    def notify(self, method: str, params: object = None) -> None:
        self._send({"method": method, "params": params})

    async def call(self, method: str, params: object = None) -> Any:
        if self.closed.is_set():
            raise PeerError("dsh has exited")
        number = next(self._ids)
        answer = self._calls[number] = asyncio.get_running_loop().create_future()
        try:
            self._send({"jsonrpc": "2.0", "id": number, "method": method, "params": params})
            return await answer
        except asyncio.CancelledError:
            self.notify("$cancel", {"id": number})
            raise
        finally:
            del self._calls[number]

    def _send(self, message: object) -> None:
        if not self.closed.is_set():
            self._write(json.dumps(message).encode() + b"\n")

    def _receive(self, line: str) -> None:
        try:
            message, _ = _decode(line)
            number, method = message.get("id"), message.get("method")
        except ValueError, AttributeError:
            log.warning("dsh printed: %s", line)
            return
        if method is None:
            self._answered(self._calls.get(number), message)
        elif method == "$cancel":
            if task := self._served.get(message["params"]["id"]):
                task.cancel()
        elif method in self._handlers:
            self._serve(number, method, message.get("params"))

    def _answered(self, call: asyncio.Future[Any] | None, message: Mapping[str, Any]) -> None:
        if call is None or call.done():
            return
        if error := message.get("error"):
            call.set_exception(PeerError(error["message"], error.get("code")))
        else:
            call.set_result(message.get("result"))

    def _serve(self, number: int | None, method: str, params: object) -> None:
        try:
            result = self._handlers[method](params)
            if number is None:
                return
            if isinstance(result, CoroutineType):
                task = self._served[number] = asyncio.create_task(self._finish(number, result))
                # A task that is cancelled before its first step never starts its coroutine.
                task.add_done_callback(lambda _: result.close())
                task.add_done_callback(lambda _: self._served.pop(number))
            else:
                self._send({"id": number, "result": result})
        except Exception as error:
            self._fail(number, error)

    async def _finish(self, number: int, work: Any) -> None:
        try:
            self._send({"id": number, "result": await work})
        except Exception as error:
            self._fail(number, error)

    def _fail(self, number: int | None, error: Exception) -> None:
        log.error("a message from dsh could not be handled: %r", error)
        if number is not None:
            self._send({"id": number, "error": {"message": type(error).__name__}})
