"""The simulated provider as a real HTTP server on loopback."""

import asyncio
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Self

from aiohttp import web

from dsh_hooks.testing.faults import Cut, Empty, Garbled, Reset, Status
from dsh_hooks.testing.model import Answer, Call
from dsh_hooks.testing.provider import Provider
from dsh_hooks.testing.streams import anthropic_events, openai_completion, openai_events, read_call

KEEP_ALIVE_INTERVAL = 1
MAX_REQUEST_BYTES = 256 * 1024 * 1024
Events = Callable[[Call, Answer], Iterator[str]]


class ProviderServer:
    """Serves `/v1/messages` and `/v1/chat/completions` from a thread, within a `with` block."""

    url: str

    def __init__(self, provider: Provider) -> None:
        self.provider = provider
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        asyncio.run_coroutine_threadsafe(self._start(), self._loop).result(30)
        return self

    def __exit__(self, *_: object) -> None:
        asyncio.run_coroutine_threadsafe(self._runner.cleanup(), self._loop).result(30)
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join(30)
        self._loop.close()

    async def _start(self) -> None:
        app = web.Application(client_max_size=MAX_REQUEST_BYTES)
        app.router.add_post("/v1/messages", self._handle)
        app.router.add_post("/v1/chat/completions", self._handle)
        self._runner = web.AppRunner(
            app, access_log=None, handler_cancellation=True, shutdown_timeout=0.1
        )
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"

    async def _handle(self, request: web.Request) -> web.StreamResponse:
        body = await request.json()
        call = read_call(body, request.headers)
        key = request.headers.get("x-api-key") or request.headers.get("authorization", "")
        key = key.removeprefix("Bearer ")
        wrong_key = self.provider.key not in (None, key)
        refusal = Status(401, f"Incorrect API key provided: {key}") if wrong_key else None
        with self.provider.receive(call, refusal) as headers:
            if isinstance(call.fault, Status):
                return _refusal(call.fault)
            if isinstance(call.fault, Reset):
                if request.transport is not None:
                    request.transport.abort()
                return web.Response()
            if request.path == "/v1/messages":
                return await self._answer(request, call, headers, anthropic_events)
            events = openai_events if body.get("stream") else openai_completion
            return await self._answer(request, call, headers, events)

    async def _answer(
        self, request: web.Request, call: Call, headers: Mapping[str, str], events: Events
    ) -> web.StreamResponse:
        plain = events is openai_completion
        kind = "application/json" if plain else "text/event-stream"
        response = web.StreamResponse(headers={"content-type": kind, **headers})
        with suppress(ConnectionError):
            await response.prepare(request)
            clock = self.provider.clock
            ready_at = clock.now() + self.provider.duration(call)
            while (remaining := ready_at - clock.now()) > 0:
                await response.write(b"\n" if plain else b": keep-alive\n\n")
                await clock.sleep(min(remaining, KEEP_ALIVE_INTERVAL))
            if isinstance(call.fault, Cut | Garbled):
                frames = list(events(call, Answer("This answer never")))[:-2]
                frames += ['data: {"type": <garbled\n\n'] * isinstance(call.fault, Garbled)
            else:
                call.answer = (
                    Answer() if isinstance(call.fault, Empty) else self.provider.model(call)
                )
                frames = list(events(call, call.answer))
            await response.write_eof("".join(frames).encode())
        return response


def _refusal(fault: Status) -> web.Response:
    headers = {"content-type": "application/json"}
    headers |= {name.lower(): value for name, value in fault.headers.items()}
    response = web.Response(status=fault.status, body=fault.text.encode(), headers=headers)
    if fault.compress:
        response.enable_compression(web.ContentCoding(fault.compress))
    return response
