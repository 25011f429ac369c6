"""The simulated provider as a real HTTP server on loopback."""

import asyncio
import threading
from contextlib import suppress
from typing import Self

from aiohttp import web

from dsh_hooks.testing.faults import Cut, Reset, Status
from dsh_hooks.testing.model import Call
from dsh_hooks.testing.playback import Pause, play
from dsh_hooks.testing.provider import Provider
from dsh_hooks.testing.requests import read_call
from dsh_hooks.testing.streams import AnthropicStream, OpenAICompletion, OpenAIStream, Writer

KEEP_ALIVE_INTERVAL = 1
MAX_REQUEST_BYTES = 256 * 1024 * 1024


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
        anthropic = request.path == "/v1/messages"
        call, streamed = read_call(
            await request.read(), request.headers, "anthropic" if anthropic else "openai"
        )
        key = request.headers.get("x-api-key") or request.headers.get("authorization", "")
        key = key.removeprefix("Bearer ")
        wrong_key = self.provider.key not in (None, key)
        refusal = Status(401, f"Incorrect API key provided: {key}") if wrong_key else None
        with self.provider.receive(call, refusal) as headers:
            if delay := self.provider.header_delay(call):
                await self.provider.clock.sleep(delay)
            if isinstance(call.fault, Status):
                return _refusal(call.fault)
            if isinstance(call.fault, Reset):
                if request.transport is not None:
                    request.transport.abort()
                return web.Response()
            kind = AnthropicStream if anthropic else OpenAIStream if streamed else OpenAICompletion
            writer = kind(call.model)
            response = web.StreamResponse(headers={"content-type": writer.content_type, **headers})
            with suppress(ConnectionError):
                await response.prepare(request)
                last = await self._stream(call, writer, response)
                if isinstance(call.fault, Cut) and call.fault.reset and request.transport:
                    await response.write(last)
                    request.transport.close()
                else:
                    await response.write_eof(last)
            return response

    async def _stream(self, call: Call, writer: Writer, response: web.StreamResponse) -> bytes:
        """Send all that comes before the last pause, and give the rest."""
        clock = self.provider.clock
        due, frames = clock.now(), list[str]()
        for step in play(self.provider, call):
            if not isinstance(step, Pause):
                frames.extend(writer.frames(step))
                continue
            await response.write("".join(frames).encode())
            frames.clear()
            # Pauses add up to a schedule, so that many short ones do not drift.
            due += step.seconds
            while (remaining := due - clock.now()) > 0:
                if step.keep_alive:
                    await response.write(writer.keep_alive().encode())
                await clock.sleep(min(remaining, KEEP_ALIVE_INTERVAL))
        return "".join(frames).encode()


def _refusal(fault: Status) -> web.Response:
    headers = {"content-type": "application/json"}
    headers |= {name.lower(): value for name, value in fault.headers.items()}
    response = web.Response(status=fault.status, body=fault.text.encode(), headers=headers)
    if fault.compress:
        response.enable_compression(web.ContentCoding(fault.compress))
    return response
