"""Retries, pacing and handoffs for pydantic-ai agents."""

from dsh_hooks_pydantic_ai._harness import AgentHarness, supervise

__all__ = ["AgentHarness", "supervise"]
