"""Pointing a real dsh at the simulated provider."""

from typing import Any

from dsh_hooks.model.values import RetryPolicy

RELAY = "relay"
RELAY_MODEL = "relay-model"


def provider_rows(url: str, policy: RetryPolicy | None = None) -> list[dict[str, Any]]:
    """Patch entries for an OpenAI chat route named `relay`, and for both routes' policy."""
    policy = policy or RetryPolicy()
    backoff = {"initialDelayMs": policy.initial_delay_ms, "maxDelayMs": policy.max_delay_ms}
    retry: dict[str, Any] = {
        "mode": policy.mode,
        "backoff": {**backoff, "jitterRatio": policy.jitter_ratio},
    }
    if policy.mode == "normal":
        retry |= {
            "maxRetries": policy.max_retries,
            "retryableCodes": sorted(policy.retryable_codes),
        }
    relay = {
        "api": "openai-completions",
        "baseURL": f"{url}/v1",
        "apiKeyEnv": "DEEPSEEK_API_KEY",
        "models": [{"id": RELAY_MODEL}],
        "retryPolicy": retry,
    }
    return [
        {"id": "llm-deepseek", "config": {"retryPolicy": retry}},
        {"id": "llm-pi-ai", "config": {"providers": {RELAY: relay}}},
    ]
