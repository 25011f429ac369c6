"""The tiny request that tells a route in trouble from a request at fault."""

from typing import Any

from dsh_hooks.model.context import Context
from dsh_hooks.model.harness import HarnessError, RequestFailed
from dsh_hooks.model.text import bilingual
from dsh_hooks.model.values import Failure, RequestConfig

TIMEOUT = 60
# The second is for models that refuse to be held to so short an answer.
MAX_TOKENS = (16, 2048)


async def probe(
    context: Context[Any], session_id: str, config: RequestConfig | None = None
) -> Failure | None:
    """Ask a model to say "ok". Give the failure, or `None` if the route answered.

    The model is the one that `config` names, or else the one that the session last called.
    """
    for max_tokens in MAX_TOKENS:
        try:
            async with context.clock.timeout(TIMEOUT):
                await context.harness.complete(session_id, "Say ok.", max_tokens, "probe", config)
        except RequestFailed as error:
            failure = error.failure
        except TimeoutError:
            return Failure(
                "TIMEOUT", bilingual("no answer within {s} s", "{s} 秒内没有回应", s=TIMEOUT)
            )
        except HarnessError as error:
            return Failure("NOT_SENT", str(error))
        else:
            return None
        # A model that thinks first may have no room left to say anything.
        if failure.code not in ("INVALID_REQUEST", "EMPTY_RESPONSE"):
            break
    return failure
