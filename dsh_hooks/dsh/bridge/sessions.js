// Carries out the host's commands on sessions.
import { randomUUID } from 'node:crypto'
import { choiceOf, latest } from './history.js'

const HOOK_CAUSE = { kind: 'hook', reason: 'dsh-hooks is handing this session off' }
// Together these are a session's permissions, also where they match no preset.
const INHERITED_EVENTS = ['permission/preset', 'sandbox/mode', 'approval/policy', 'plan/mode', 'working-directory/change']
const STANDING_SOURCES = new Set(['agent-instructions', 'skill-catalog'])

const userMessage = ({ id, text }) => ({ id, role: 'user', content: [{ type: 'text', text }], source: { kind: 'user' } })

/** As dsh numbers a branch, so that the sidebar tells the sessions apart. */
const numbered = (title) => title.replace(/(?: \((\d{1,3})\))?$/, (_, count = 0) => ` (${Number(count) + 1})`)

export function sessionCommands(bridge) {
  const { ctx, link } = bridge
  const suspensions = new Map()

  /** In the web profile a session is only loaded once something needs it. */
  async function agentOf(sessionId) {
    const agent = ctx.agents.get(sessionId) ?? (await ctx.get('sessionController')?.resolveAgent(sessionId))?.agent
    if (agent === undefined) throw bridge.unknown(sessionId)
    return agent
  }

  async function waitIdle({ sessionId }) {
    const agent = ctx.agents.get(sessionId)
    while (agent?.status === 'running' || bridge.workingSubagents(sessionId).length > 0) {
      const working = [agent, ...bridge.workingSubagents(sessionId)].filter((each) => each?.status === 'running')
      await Promise.all(working.map((each) => each.whenIdle()))
    }
  }

  function release({ sessionId }) {
    suspensions.get(sessionId)?.resolve()
    suspensions.delete(sessionId)
  }
  link.on('down', () => [...suspensions.keys()].forEach((sessionId) => release({ sessionId })))

  async function workspaceOf({ id, cwd }) {
    const registry = ctx.get('workspaceRegistry')
    const listed = registry?.list().find((workspace) => workspace.sessionIds.includes(id))
    return listed ?? registry?.resolveByPath(cwd).catch(() => undefined)
  }

  async function openSuccessor(old, sessionId) {
    const events = old.session.snapshotEvents()
    const { provider, model, reasoningEffort, maxTokens } = choiceOf(events, old, bridge.stateOf(old).override)
    const agentOptions = JSON.parse(JSON.stringify({ provider, model, reasoningEffort, maxTokens }))
    const agentPreset = latest(events, 'agent-preset/selected')?.agentPreset ?? old.session.header.agentPreset
    const setup = async (agentCtx) => void (agentPreset && (await ctx.get('agentPresets').mount(agentCtx, agentPreset)))
    const meta = { cwd: old.session.header.cwd, ...(agentPreset && { agentPreset }) }
    // Owned by the root, so that reloading this plugin does not close the session.
    const { agents } = ctx.root
    const stored = await ctx.get('sessionQuery')?.readSession(sessionId).catch(() => undefined)
    const opened = stored
      ? agents.resume({ resumeSessionId: sessionId, agentOptions, setup })
      : agents.create({ sessionId, agentOptions, meta, setup })
    return (await opened).agent
  }

  return {
    waitIdle,
    release,

    async send({ sessionId, message }) {
      ;(await agentOf(sessionId)).followup(userMessage(message))
    },

    async cancel({ sessionId }) {
      const agent = await agentOf(sessionId)
      const { status } = agent
      agent.cancel({ kind: 'user' }, { keepInbox: true })
      if (status === 'idle') bridge.tell(agent.session, 'stopped')
    },

    async suspend({ sessionId }, signal) {
      const agent = await agentOf(sessionId)
      if (!suspensions.has(sessionId)) {
        do {
          agent.cancel(HOOK_CAUSE, { keepInbox: true })
          await agent.whenIdle()
          signal.throwIfAborted()
        } while (agent.status === 'running')
        // A turn that is cancelled early has taken its messages from the inbox and logged none.
        const { claimed } = bridge.stateOf(agent)
        for (const message of [...claimed.values()].reverse()) agent.inbox.prepend('next-turn', message)
        claimed.clear()
        const suspension = Promise.withResolvers()
        // dsh starts no turn during maintenance, and queues what arrives.
        agent.runMaintenance((stopped) => {
          stopped.addEventListener('abort', () => {
            release({ sessionId })
            bridge.tell(agent.session, 'stopped')
          })
          return suspension.promise
        })
        suspensions.set(sessionId, suspension)
      }
      for (const child of bridge.workingSubagents(sessionId)) child.cancel({ kind: 'parent' })
      await waitIdle({ sessionId })
    },

    async createSuccessor({ sessionId, successorId }) {
      const old = await agentOf(sessionId)
      const state = bridge.stateOf(old)
      // A restarted host may ask again while the first call is still under way.
      state.opening ??= openSuccessorOnce().finally(() => (state.opening = undefined))
      async function openSuccessorOnce() {
        const { session } = ctx.agents.get(successorId) ?? (await openSuccessor(old, successorId))
        for (const type of INHERITED_EVENTS) {
          const data = latest(old.session.snapshotEvents(), type)
          if (data !== undefined) session.append(type, data)
        }
        await (await workspaceOf(old.session.header))?.attachSession(successorId)
      }
      await state.opening
    },

    async handOver({ sessionId, successorId, message, drop }) {
      const [old, successor] = [await agentOf(sessionId), await agentOf(successorId)]
      if (!suspensions.has(sessionId)) throw new Error('the session is no longer suspended')
      // No await from here on: a host that dies now finds all of this done or none.
      const { nextStep, nextTurn } = old.inbox
      for (const queued of nextStep) if (!drop.includes(queued.id)) successor.inject(queued)
      successor.followup(userMessage(message))
      for (const queued of nextTurn) if (!drop.includes(queued.id)) successor.followup(queued)
      old.inbox.clear()
      bridge.stateOf(old).successorId = successorId
      link.emit('handedOver', { sessionId, successorId })
      const title = latest(old.session.snapshotEvents(), 'session/title')?.title
      try {
        if (title) ctx.get('sessionTitle')?.rename(successor.session, numbered(title))
      } catch {
        // The successor then gets a title of its own.
      }
      await ctx.sessions.flush(successor.session)
    },

    async replaceHistory({ sessionId, message }) {
      const { session } = await agentOf(sessionId)
      const nodes = [...session.surface.nodes]
      if (session.eventAt(nodes[0]).type === 'system/message') nodes.shift()
      const surfaceOp = { op: 'replace', startSeq: nodes[0], endSeq: nodes.at(-1) }
      const standing = nodes.map((seq) => session.eventAt(seq).data).filter(({ source }) => STANDING_SOURCES.has(source?.kind))
      session.append('user/message', userMessage(message), { surfaceOp, sourceEventSeqs: nodes })
      // dsh would put these back only at the next step, and this one would go without.
      for (const each of standing) session.append('user/message', { ...each, id: randomUUID() }, { surfaceOp: 'append' })
    },

    /** A finished command is the one thing that dsh shows in the chat and keeps from the model. */
    note({ sessionId, text }) {
      const session = ctx.sessions.get(sessionId)
      const commandId = `dsh-hooks-${randomUUID()}`
      session?.append('command/run', { commandId, name: 'dsh-hooks', source: { kind: 'user' } })
      session?.append('command/done', { commandId, kind: 'success', text })
    },

    async complete({ sessionId, prompt, maxTokens, purpose, config }, signal) {
      const agent = await agentOf(sessionId)
      const { provider, model } = config ?? agent.session.requestHeader()?.config ?? agent.options
      // No sessionId: with one, dsh attaches the session's log to the request.
      const options = { provider, model, maxTokens, signal, messages: [userMessage({ id: randomUUID(), text: prompt })] }
      const call = { agent, purpose }
      bridge.ownCalls.set(options, call)
      let text = ''
      let failure
      for await (const chunk of ctx.llm.stream(options)) {
        if (chunk.type === 'text-delta') text += chunk.text
        if (chunk.type === 'finish') failure = chunk.reason.failure
      }
      return { text: text.toWellFormed(), failure: failure ? (call.record?.failure ?? failure) : null }
    },

    async reconcileWorkspaces() {
      const registry = await bridge.service('workspaceRegistry')
      if (registry === undefined) return 0
      const listed = new Set(registry.list().flatMap((workspace) => workspace.sessionIds))
      let added = 0
      for (const { header } of await (await bridge.service('sessionQuery')).listSessions()) {
        if (header.origin === 'subagent' || !header.cwd || listed.has(header.id)) continue
        const workspace = await registry.resolveByPath(header.cwd).catch(() => undefined)
        await workspace?.attachSession(header.id).then(() => added++, () => {})
      }
      return added
    },
  }
}
