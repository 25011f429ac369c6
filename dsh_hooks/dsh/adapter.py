"""Turns the bridge's messages into calls on the host."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from attrs import evolve

from dsh_hooks import signals
from dsh_hooks.dsh.answers import answer_handlers
from dsh_hooks.dsh.harness import DshHarness
from dsh_hooks.dsh.http.router import Router
from dsh_hooks.dsh.peer import Handler, Peer
from dsh_hooks.host.host import Held, Host
from dsh_hooks.model.harness import Harness, Message
from dsh_hooks.model.secrets import redact
from dsh_hooks.model.values import (
    Failure,
    Outcome,
    Prompt,
    Request,
    RequestConfig,
    Response,
    RetryPolicy,
    SessionEvent,
    TurnEnd,
)
from dsh_hooks.model.wire import converter

Params = Mapping[str, Any]
structure, unstructure = converter.structure, converter.unstructure


def _count(tokens: Any) -> int | None:
    """A relay's usage may hold fractions, or numbers as text."""
    return None if tokens is None else int(tokens)


class Adapter:
    """One connection to a bridge. `make_host` gets the harness and the row's settings."""

    host: Host

    def __init__(
        self,
        write: Callable[[bytes], object],
        make_host: Callable[[Harness, Params], Host],
        start_plugins: bool = True,
    ) -> None:
        self._handlers: dict[str, Handler] = {"hello": self._hello}
        self.peer = Peer(write, self._handlers)
        self.harness = DshHarness(self.peer)
        self.ready = asyncio.Event()
        self._make_host = make_host
        self._start_plugins = start_plugins
        self._requests: dict[str, Request] = {}
        self._announced: object = None

    async def serve(self) -> None:
        """Run until the bridge is gone, then stop the plugins."""
        try:
            await self.peer.closed.wait()
        finally:
            if self.ready.is_set():
                await self.host.__aexit__()

    def _hello(self, params: Params) -> None:
        self.host = self._make_host(self.harness, params["config"])
        self.harness.tasks = self.host.tasks
        self._router = Router(self.host)
        for name in signals.__all__:
            self.host.signal(getattr(signals, name)).connect(self._forward)
        self._handlers |= {
            "ping": self._ping,
            "event": self._event,
            "queued": self._queued,
            "answering": self._answering,
            "turnEnd": self._turn_end,
            "assemble": self._assemble,
            "request": self._request,
            "admit": self._admit,
            "account": lambda params: self.harness.accounts.saw(params["provider"], params),
            "classify": self._classify,
            "finished": self._finished,
            "requestError": self._request_error,
            "compactionError": self._compaction_error,
            "http": self._http,
            "pageStarted": self._router.page_started,
            "settle": lambda params: self.host.settle(params["sessionId"]),
            **answer_handlers(self.host.answers, self.harness, self._requests, self._read_request),
        }
        if self._start_plugins:
            self.host.start()
        self._ping(None)
        self.ready.set()

    def _forward(self, event: object) -> None:
        self.peer.notify("signal", {"kind": type(event).__name__, "event": unstructure(event)})

    def _ping(self, _: object) -> None:
        self.host.refresh()
        plugins = self.host.plugins
        if plugins.revision == self._announced:
            self.peer.notify("pong")
            return
        self._announced = plugins.revision
        hooks = [hook for hook in plugins.manager.hook_names() if plugins.names(hook)]
        self.peer.notify("wanted", {"hooks": hooks, "http": self._router.collect()})

    async def _http(self, params: Params) -> object:
        # An editor may have disabled a plugin just before, and the request itself may do so.
        self._ping(None)
        reply = await self._router.serve(params)
        self._ping(None)
        return {"status": reply.status, "body": reply.body}

    def _event(self, params: Params) -> None:
        session = self.harness.session(params["session"])
        self.host.session_event(session, structure(params["event"], SessionEvent))
        if params["event"]["kind"] == "closed":
            self.harness.forget(session.id)

    def _queued(self, params: Params) -> None:
        """Only the user's own words count: not a plugin's, and not what dsh injects."""
        for message in params["messages"]:
            if message["source"] == "user" and not Message("", message["id"]).automatic:
                session = self.harness.session(params["session"])
                return self.host.session_event(session, SessionEvent("user-message"))
        return None

    def _read_request(self, params: Params) -> Request:
        return Request(
            id=params["id"],
            session=self.harness.session(params["session"]),
            provider=params["provider"],
            model=params["model"],
            turn=params["turn"],
            step=params["step"],
            tokens=params["tokens"],
            history_tokens=params["historyTokens"],
            max_tokens=params.get("maxTokens"),
            purpose=params["purpose"],
        )

    def _answering(self, params: Params) -> None:
        if request := self._requests.get(params["id"]):
            self.host.request_answering(request)

    def _turn_end(self, params: Params) -> None:
        end = structure(params["end"], TurnEnd)
        if end.failure is not None:
            end = evolve(end, failure=evolve(end.failure, message=redact(end.failure.message)))
        self.host.turn_end(self.harness.session(params["session"]), end)

    def _assemble(self, params: Params) -> object:
        given = structure(params["prompt"], Prompt)
        prompt = self.host.system_prompt_assemble(self.harness.session(params["session"]), given)
        return None if prompt == given else unstructure(prompt)

    def _request(self, params: Params) -> object:
        given = structure(params["config"], RequestConfig)
        config = self.host.agent_request(self.harness.session(params["session"]), given)
        return None if config == given else unstructure(config)

    def _admit(self, params: Params) -> object:
        request = self._requests[params["id"]] = self._read_request(params)
        admission = self.host.begin_admission(request)
        if callable(admission):
            return self._admit_when_released(request, admission)
        return self._admitted(request, admission)

    async def _admit_when_released(self, request: Request, held: Held) -> object:
        # A cancel is told from here, so that plugins hear of it only after their holds unwind.
        del self._requests[request.id]
        try:
            await held()
        except BaseException:
            self.host.request_finished(request, Outcome(cancelled=True))
            raise
        self._requests[request.id] = request
        return self._admitted(request, None)

    def _admitted(self, request: Request, refusal: Failure | None) -> object:
        return {
            "refusal": refusal and unstructure(refusal),
            "deadline": self.host.first_data_deadline(request),
            "awaitsRecovery": self.host.awaits_recovery(request),
            "mayTransform": self.host.may_transform(request.session),
        }

    def _classify(self, params: Params) -> object:
        response = params["response"] and structure(params["response"], Response)
        failure = structure(params["failure"], Failure)
        return unstructure(self.host.classify_failure(failure, response, params["provider"]))

    def _finished(self, params: Params) -> None:
        # Like a request, this is read by hand: it comes with each step, which then waits for it.
        if request := self._requests.pop(params["id"], None):
            given = params["outcome"]
            outcome = Outcome(
                failure=structure(given["failure"], Failure) if given.get("failure") else None,
                cancelled=given.get("cancelled", False),
                headers=params["headers"],
                input_tokens=_count(given.get("inputTokens")),
                cached_tokens=_count(given.get("cachedTokens")),
                output_tokens=_count(given.get("outputTokens")),
            )
            self.host.request_finished(request, outcome)

    def _compaction_error(self, params: Params) -> Awaitable[bool]:
        request, failure = (
            self._read_request(params["request"]),
            structure(params["failure"], Failure),
        )
        return self.host.compaction_error(request, failure, params["failed"])

    def _request_error(self, params: Params) -> Awaitable[bool]:
        return self.host.agent_request_error(
            self._read_request(params["request"]),
            structure(params["failure"], Failure),
            params["policy"] and structure(params["policy"], RetryPolicy),
        )
