"""Posting from threads, so that no receiver can hold up the host."""

import json
import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from attrs import Factory, define

from dsh_hooks import bilingual

MOST_QUEUED = 100
POST_TIMEOUT = 10
RETRY_PAUSES = (1, 30)
# At shutdown: how long a fresh post may take to leave, and then to be acknowledged.
LEAVE_GRACE = 1.0
ANSWER_GRACE = 0.2


@define(eq=False)
class _Post:
    url: str
    events: list[Mapping[str, Any]]
    began: float = Factory(time.monotonic)
    left: threading.Event = Factory(threading.Event)
    over: threading.Event = Factory(threading.Event)

    def send(self) -> tuple[str, bool] | None:
        """What went wrong, in words that never quote the URL, and whether to try again."""
        from urllib import error, request

        text = "\n".join(event["text"] for event in self.events)
        body = json.dumps({"text": text, "events": self.events}).encode()

        def content() -> Iterator[bytes]:
            yield body
            self.left.set()

        headers = {"Content-Type": "application/json", "Content-Length": str(len(body))}
        headers["User-Agent"] = "dsh-hooks-notify"
        # A redirect would turn the post into a GET that carries nothing.
        redirects = request.HTTPRedirectHandler()
        redirects.redirect_request = lambda *_: None  # type: ignore[method-assign]
        try:
            post = request.Request(self.url, content(), headers)
            request.build_opener(redirects).open(post, timeout=POST_TIMEOUT).close()
        except error.HTTPError as refusal:
            refusal.close()
            cause = bilingual("it answered {status}", "对方返回 {status}", status=refusal.code)
            return cause, refusal.code == 429 or refusal.code >= 500
        except Exception as trouble:
            reason = trouble.reason if isinstance(trouble, error.URLError) else trouble
            # Once the post has left it may have arrived, and a second would repeat it.
            return type(reason).__name__, not self.left.is_set()
        finally:
            self.left.set()
            self.over.set()
        return None


class Outbox:
    """One post is under way at a time. Events that arrive meanwhile share the next."""

    def __init__(self, log: logging.Logger, report: Callable[[str | None], object]) -> None:
        self._log = log
        self._report = report
        """Is told why a message was lost, or `None` once one has arrived."""
        self._lock = threading.Lock()
        self._queue: deque[Mapping[str, Any]] = deque(maxlen=MOST_QUEUED)
        self._url = ""
        self._post: _Post | None = None
        self._closed = threading.Event()

    def add(self, url: str, event: Mapping[str, Any]) -> None:
        with self._lock:
            if len(self._queue) == MOST_QUEUED:
                self._log.warning("the webhook is too slow, so its oldest message is dropped")
            self._url = url
            self._queue.append(event)
            if self._post is None:
                self._send_queued()

    def close(self) -> None:
        """Get the last messages out, without waiting for a slow receiver's answer."""
        with self._lock:
            self._closed.set()
            posts = list(filter(None, [self._post, self._send_queued()]))
        for post in posts:
            post.left.wait(post.began + LEAVE_GRACE - time.monotonic())
        deadline = time.monotonic() + ANSWER_GRACE
        for post in posts:
            post.over.wait(min(deadline, post.began + LEAVE_GRACE) - time.monotonic())

    def _send_queued(self) -> _Post | None:
        self._post = _Post(self._url, list(self._queue)) if self._queue else None
        self._queue.clear()
        if self._post is not None:
            threading.Thread(target=self._deliver, args=[self._post], daemon=True).start()
        return self._post

    def _deliver(self, post: _Post) -> None:
        pauses = deque(RETRY_PAUSES)
        while trouble := post.send():
            _, passing = trouble
            if not passing or not pauses or self._closed.wait(pauses.popleft()):
                break
            post = self._post = _Post(post.url, post.events)
        self._report(trouble and trouble[0])
        with self._lock:
            self._send_queued()
