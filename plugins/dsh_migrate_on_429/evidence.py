"""Finding out whether size is why a request is refused, when the provider does not say."""

from collections import defaultdict, deque

from attrs import Factory, define

from dsh_hooks import Context, Failure, HarnessError, Request, RequestFailed
from dsh_migrate_on_429.settings import MigrateSettings

PROBE_TIMEOUT = 60
PROBE_ROUNDS = 2
MOST_DOUBT = 3
PROBE_TOKENS = (1, 2048)
"""The second is for models that refuse so short an answer."""


@define
class _Route:
    accepted: deque[tuple[float, int]] = Factory(lambda: deque(maxlen=64))
    """When requests got through, and their sizes: each is the largest since its time."""
    doubt: int = 0
    """Failed probes. Where they fail at times, one that passes may be luck."""


class Evidence:
    def __init__(self, context: Context[MigrateSettings]) -> None:
        self._context = context
        self._routes: defaultdict[str, _Route] = defaultdict(_Route)

    def accepted(self, request: Request) -> None:
        accepted = self._routes[request.route].accepted
        while accepted and accepted[-1][1] <= request.tokens:
            accepted.pop()
        accepted.append((self._context.clock.now(), request.tokens))

    def rounds_needed(self, request: Request) -> int:
        """How often in a row a probe must pass while the real request fails."""
        return PROBE_ROUNDS * (1 + self._routes[request.route].doubt)

    async def size_may_matter(self, request: Request, failure: Failure, since: float) -> bool:
        route = self._routes[request.route]
        # A limit can fall, so an old success proves nothing.
        since = max(since, self._context.clock.now() - self._context.settings.window_ms / 1000)
        matched = any(at >= since and tokens >= request.tokens for at, tokens in route.accepted)
        fits = failure.limit and failure.requested and failure.requested <= failure.limit
        if matched or fits or failure.unit in ("requests", "concurrent"):
            return False
        if await self._probe(request.session.id):
            return True
        route.doubt = min(route.doubt + 1, MOST_DOUBT)
        return False

    async def _probe(self, session_id: str) -> bool:
        for max_tokens in PROBE_TOKENS:
            try:
                async with self._context.clock.timeout(PROBE_TIMEOUT):
                    await self._context.harness.complete(session_id, "Say ok.", max_tokens, "probe")
            except RequestFailed as error:
                if error.failure.code == "INVALID_REQUEST":
                    continue
                return error.failure.code == "EMPTY_RESPONSE"
            except (HarnessError, TimeoutError):
                return False
            return True
        return False
