"""coordinator: sessions that share a provider act together."""

from dsh_hooks import hookimpl


class Coordinator:
    priority = -200

    @hookimpl(tryfirst=True)
    def agent_request_error(self) -> None:
        return None
