// The Cordis plugin that connects dsh to the Python host. It forwards and obeys; it decides nothing.
import { checkAbilities } from './abilities.js'
import { hostCommand } from './command.js'
import { forwardEvents } from './events.js'
import { experimentCommands } from './experiments.js'
import { announceProgress } from './follow.js'
import { historyCommands } from './history.js'
import { Link } from './link.js'
import { forwardFailures } from './recovery.js'
import { repairWebProfile } from './repair.js'
import { forwardRequests } from './requests.js'
import { forwardRoutes } from './routes.js'
import { sessionCommands } from './sessions.js'
import { steeringCommands } from './steering.js'
import { forwardTools } from './tools.js'
import { forwardTransforms } from './transforms.js'

export const name = 'dsh-hooks'
export const inject = ['agents', 'sessions', 'llm']

// Set by our commands and the test kit. Removed, so that a dsh that a tool starts is not affected.
const launch = JSON.parse(process.env.DSH_HOOKS_LAUNCH ?? '{}')
delete process.env.DSH_HOOKS_LAUNCH

/** The host is not sandboxed, so a project's .env must not steer where Python finds its code. */
function hostEnvironment(ctx) {
  const fromProject = (name) => ctx.get('launchEnvironment')?.get(name)?.source === 'project-env'
  return Object.fromEntries(Object.entries(process.env).filter(([name]) => !(/^PYTHON/i.test(name) && fromProject(name))))
}

/** What the parts of the bridge share. */
class Bridge {
  /** The hooks that some plugin implements, and the HTTP routes, as the host last said. */
  wanted = new Set()
  /** Model calls that the host asked for, by their options. */
  ownCalls = new WeakMap()
  #states = new WeakMap()

  constructor(ctx, followed) {
    Object.assign(this, { ctx, followed })
  }

  stateOf({ session }) {
    if (!this.#states.has(session)) {
      this.#states.set(session, { turn: 0, step: 0, retryChains: new Map(), claimed: new Map() })
    }
    return this.#states.get(session)
  }

  describe({ id, origin, parentSession }) {
    return { id, origin, parentSession, followed: this.followed, hasPage: this.ctx.get('sessionController') !== undefined }
  }

  tell(session, kind) {
    this.link.notify('event', { session: this.describe(session.header), event: { kind } })
  }

  workingSubagents(sessionId) {
    const children = this.ctx.agents
      .list()
      .filter(({ session: { header } }) => header.origin === 'subagent' && header.parentSession === sessionId)
    return children.flatMap((child) => [...(child.status === 'running' ? [child] : []), ...this.workingSubagents(child.id)])
  }

  /** An optional service. The host can be up and asking while dsh is still loading it. */
  async service(name) {
    if (this.ctx.get(name) === undefined) await this.ctx.get('loader')?.await()
    return this.ctx.get(name)
  }

  unknown(sessionId) {
    return Object.assign(new Error(`there is no session ${sessionId}`), { code: 'UNKNOWN_SESSION' })
  }
}

export async function apply(ctx, config) {
  const { python } = ctx.fiber.entry?.options ?? {}
  const { hangTimeoutMs = 15_000, ...settings } = config ?? {}
  const bridge = new Bridge(ctx, launch.followed === true)
  const commands = {}
  bridge.link = new Link({
    command: launch.command ?? hostCommand(launch.python ?? python),
    env: hostEnvironment(ctx),
    greeting: () => ({ config: settings }),
    commands,
    hangTimeoutMs,
  })
  bridge.link.on('wanted', ({ hooks }) => (bridge.wanted = new Set(hooks)))
  Object.assign(commands, forwardFailures(bridge), experimentCommands(bridge), historyCommands(bridge), sessionCommands(bridge))
  forwardTransforms(bridge)
  forwardRequests(bridge)
  Object.assign(commands, steeringCommands(bridge))
  forwardTools(bridge)
  forwardEvents(bridge)
  forwardRoutes(bridge)
  if (launch.announce) announceProgress(bridge)
  checkAbilities(bridge, commands)
  ctx.effect(() => {
    bridge.link.start()
    return () => bridge.link.close()
  })
  await repairWebProfile(ctx)
}
