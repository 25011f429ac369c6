"""A third-party plugin with every kind of setting, and one of each thing that the page shows."""

from typing import Literal

from attrs import frozen

from dsh_hooks import Defer, Hold, Reply, Retry, Route, Stop, bilingual, hookimpl, setting
from dsh_hooks.signals import SettingsChanged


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
def agent_request_error(failure, session, context):
    if failure.status == 502:
        return Stop(bilingual("the <u>relay</u> is down", "中转站已停止服务"))

    async def remedy(_rest):
        told = bilingual("Switched to the spare model.", "已切换到备用模型。")
        await context.host.report_remedy(session.id, "fallback", told)
        return Retry()

    return Defer(remedy, "switch models") if failure.status == 418 else None


@hookimpl
def plugin_start(context):
    def check(_):
        rude = bilingual("The greeting was turned down.", "问候被拒绝了。")
        context.set_problem("greeting", rude if context.settings.greeting == "go away" else None)

    context.on(SettingsChanged, check)
