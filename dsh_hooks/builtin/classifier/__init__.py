"""classifier: corrects the harness's reading of a failure from what the provider really sent."""

from dsh_hooks import Context, Failure, Response, hookimpl
from dsh_hooks.builtin.classifier.settings import Settings

__all__ = ["Settings", "classify_failure", "priority"]

priority = 100


@hookimpl(trylast=True)
def classify_failure(
    failure: Failure, response: Response | None, provider: str, context: Context[Settings]
) -> Failure:
    # The patterns are compiled on import, which a run without failures never needs.
    from dsh_hooks.builtin.classifier.reading import refine

    return refine(failure, response, provider, context.settings.rules, context.clock.now())
