"""reconnect: retries what a resend can mend, for as long as it takes."""

from dsh_reconnect.plugin import Reconnect

__all__ = ["Reconnect"]
