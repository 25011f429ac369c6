"""A third-party plugin with every kind of setting, a route, a hold and a stop. No JavaScript."""

from typing import Literal

from attrs import frozen

from dsh_hooks import Hold, Reply, Route, Stop, hookimpl, setting


@frozen
class Settings:
    greeting: str = setting("hello", ("Greeting", "问候语"), "Holds <b>no</b> markup.")
    tone: Literal["calm", "loud"] = setting("calm", "Tone")
    names: tuple[str, ...] = setting((), "Names")
    token: str = setting("", "Token", secret=True)
    hold_ms: int = setting(0, "Hold each request", minimum=0, maximum=60_000)


@hookimpl
def http_routes(context):
    async def echo(given):
        return Reply({"given": given, "greeting": context.settings.greeting})

    return [Route("GET", "/api/sample/echo", echo), Route("POST", "/api/sample/echo", echo)]


@hookimpl
def admit_request(context):
    if seconds := context.settings.hold_ms / 1000:
        until = context.clock.now() + seconds
        return Hold(lambda: context.clock.sleep(seconds), "<i>pacing</i> the requests", until)
    return None


@hookimpl(tryfirst=True)
def agent_request_error(failure):
    return Stop("the <u>relay</u> is down") if failure.status == 502 else None
