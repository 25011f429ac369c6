"""All that the bridge uses of dsh, found in its source, is in the runtime's own API catalogue.

With a new dsh, the failures here name what it has dropped or deprecated.
"""

import re

import pytest

from dsh_hooks.dsh.patchfile import BRIDGE
from dsh_hooks.dsh.runtime import executable
from interop.inside_dsh import inside_dsh

DESCRIBE_DSH = r"""
const load = (name) => import(`${pathToFileURL(root)}/node_modules/@deepseek-ai/${name}.js`)
const { SERVICE_API, EVENT_API, TYPE_API, INHERITED_CTX_API } =
  await load('dsh-tool-cordis/lib/types/api-catalog')
const { KNOWN_SESSION_EVENT_TYPES } = await load('dsh-session/lib/index')
const membersOf = (it) => it ? [...Object.getOwnPropertyNames(it), ...membersOf(it.__proto__)] : []
await ctx.get('loader').await()
const { agent } = await ctx.agents.create({ sessionId: 'sample', meta: { cwd: process.cwd() } })
const modules = await Promise.all(config.modules.map((name) => import(name)))
const globals = Object.getOwnPropertyNames(globalThis).filter((name) => /^[A-Z]/.test(name))
const platform = [
  ...globals.map((name) => globalThis[name]), ...modules.flatMap(Object.values), ...modules,
  process, process.stdout, performance, setTimeout(() => {}), (async function* () {})(), [].keys(),
]
return {
  services: Object.fromEntries(SERVICE_API.map((s) => [s.key, s.methods.map((m) => m.signature)])),
  events: [...EVENT_API.map(({ name }) => name), ...KNOWN_SESSION_EVENT_TYPES],
  types: Object.fromEntries(TYPE_API.map(({ name, declaration }) => [name, declaration])),
  context: INHERITED_CTX_API.map(({ name }) => name).join(' '),
  // The catalogue lists only an agent's id, and does not say what is deprecated.
  agent: membersOf(agent),
  inbox: membersOf(agent.inbox),
  sessionSource: agent.session.constructor.toString(),
  platform: platform.flatMap((it) => [...membersOf(it), ...membersOf(it?.prototype)]),
}
"""
# dsh has these and does not catalogue them. Tests that run it cover each.
UNLISTED_SERVICES = {"loader", "launchEnvironment"}
UNLISTED_METHODS = {"await", "refresh"}  # Both are the loader's.
# What the bridge's code calls a dsh agent.
AGENT = r"\b(?:agent|old|successor)"
SERVICE = r"(?:ctx(?:\.root)?\.get|\.service)\('(\w+)'\)"
CALL = r"\??\.(\w+)(?:\?\.)?\("  # The catalogue lists a service's methods, and not its getters.


def bridge_source():
    source = "\n".join(path.read_text("utf-8") for path in sorted(BRIDGE.parent.glob("*.js")))
    return re.sub(r"/\*\*.*?\*/|(?<!\S)//[^\n]*", "", source, flags=re.DOTALL)


@pytest.fixture(scope="module")
def dsh():
    modules = sorted(set(re.findall(r"from '(node:[\w/]+)'", bridge_source())))
    return inside_dsh(executable(), DESCRIBE_DSH, services=["agents"], modules=modules)


def declared(text):
    """The members that TypeScript declarations name."""
    return set(re.findall(r"(\w+)\??\s*(?:[(:<=]|$)", text, flags=re.MULTILINE))


def service_methods(source):
    """Each use of a service as (service, method), with "" where no call is seen."""
    uses = set(re.findall(rf"{SERVICE}\)*(?:{CALL})?", source))
    uses |= set(re.findall(rf"\bctx\.(?:root\.)?(?!root\b)(\w+)\s*(?:{CALL})?", source))
    for names in re.findall(r"inject(?:\(| = )\[(.*?)\]", source):
        uses |= {(name, "") for name in re.findall(r"'(\w+)'", names)}
    # A variable counts up to the end of the block that it was declared in.
    assignment = rf"^( +)const (\w+) = (?:await )?[\w.#]*?{SERVICE}\n((?:\1.*\n|\n)*)"
    for _, name, service, block in re.findall(assignment, source, flags=re.MULTILINE):
        uses |= {(service, member) for member in re.findall(rf"\b{name}{CALL}", block)}
    return uses


def unknown_uses(source, dsh):
    """Each thing that the source uses, and this dsh has not got or has deprecated."""
    services = {key: declared("\n".join(each)) for key, each in dsh["services"].items()}
    context = set(re.findall(r"\w+", dsh["context"]))
    for service, member in service_methods(source):
        if service in UNLISTED_SERVICES | context:
            continue
        if service not in services or (member and member not in services[service]):
            yield f"{service}.{member}".rstrip(".")

    not_events = ("application/", "text/", "image/", "dsh-hooks/")
    names = set(re.findall(r"'([a-z][a-z-]*(?:/[a-z-]+)+)'", source)) - set(dsh["events"])
    yield from (name for name in names if not name.startswith(not_events))

    objects = {
        "agent": (AGENT, set(dsh["agent"])),
        "inbox": (r"\binbox", set(dsh["inbox"])),
        # Where dsh gives a stored log, it calls the header `session`.
        "session": (
            r"\bsession",
            declared(dsh["types"]["Session"] + dsh["types"]["SessionHeader"]),
        ),
        "surface": (r"\bsurface", declared(dsh["types"]["SessionSurface"])),
    }
    for name, (pattern, members) in objects.items():
        used = set(re.findall(rf"{pattern}\??\.(\w+)", source))
        yield from (f"{name}.{member}" for member in used - members)

    # Whatever it is called on, a method is the bridge's own, JavaScript's or dsh's.
    called = set(re.findall(r"[\w)\]?]\s*\.(\w+)(?:\?\.)?\(", source))
    own = re.findall(r"(?<![.\w])(\w+)(?:\([^\n]*\) \{$|:|,| =| \})", source, flags=re.MULTILINE)
    own += re.findall(r"\.(\w+) (?:\?\?)?= ", source)
    known = {*own, *dsh["platform"], *dsh["agent"], *dsh["inbox"], *context, *UNLISTED_METHODS}
    known |= declared("\n".join(dsh["types"].values())).union(*services.values())
    deprecated = re.findall(r"@deprecated.*?\*/\s*(\w+)", dsh["sessionSource"], flags=re.DOTALL)
    yield from (f"{name}()" for name in called - known)
    yield from (f"{name}() is deprecated" for name in called & set(deprecated))


@pytest.mark.xdist_group("catalogue")
def test_the_bridge_uses_only_what_dsh_has_and_has_not_deprecated(dsh):
    assert ", ".join(sorted(unknown_uses(bridge_source(), dsh))) == ""


@pytest.mark.xdist_group("catalogue")
@pytest.mark.parametrize(
    ("code", "reported"),
    [
        ("ctx.get('gone')", "gone"),
        ("export const inject = ['agents', 'gone']", "gone"),
        ("ctx.agents.flush(id)", "agents.flush"),
        ("(await bridge.service('sessionQuery')).flush(id)", "sessionQuery.flush"),
        ("  const query = ctx.get('sessionQuery')\n  query?.flush(id)\n", "sessionQuery.flush"),
        ("ctx.on('agent/gone', listener)", "agent/gone"),
        ("session.append('turn/gone', {})", "turn/gone"),
        ("agent.session.events", "session.events"),
        ("agent.flush()", "agent.flush"),
        ("workspace.vanish()", "vanish()"),
        ("live.snapshotEvents()", "snapshotEvents() is deprecated"),
    ],
)
def test_each_kind_of_use_is_checked(dsh, code, reported):
    assert reported in unknown_uses(code, dsh)
