"""The failure codes that more than one plugin needs to know."""

OVERFLOW = "CONTEXT_WINDOW_EXCEEDED"

OUTAGE_CODES = frozenset({"SERVER", "TRANSPORT", "TIMEOUT"})
"""The provider, or the way to it, is in trouble."""

PASSING_CODES = OUTAGE_CODES | {
    "RATE_LIMIT",
    "EMPTY_RESPONSE",
    "STREAM_CLOSED",
    "MALFORMED_RESPONSE",
}
"""These usually pass by themselves, so the same request is worth sending again."""
