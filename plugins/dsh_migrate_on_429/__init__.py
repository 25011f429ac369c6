"""migrate-on-429."""

from dsh_hooks import hookimpl


class MigrateOn429:
    priority = -100

    @hookimpl(tryfirst=True)
    def agent_request_error(self) -> None:
        return None
