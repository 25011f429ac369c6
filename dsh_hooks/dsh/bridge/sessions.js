// Carries out the host's commands on sessions.
import { randomUUID } from 'node:crypto'
import { replacing } from './formats.js'
import { createSuccessor, discardQueued, handOver, noteObservedFiles } from './succession.js'

const HOOK_CAUSE = { kind: 'hook', reason: 'dsh-hooks is handing this session off' }
const STANDING_SOURCES = new Set(['agent-instructions', 'skill-catalog'])

const userMessage = ({ id, text }) => ({ id, role: 'user', content: [{ type: 'text', text }], source: { kind: 'user' } })

export function sessionCommands(bridge) {
  const { ctx, link } = bridge
  const suspensions = new Map()
  noteObservedFiles(bridge)

  /** A handoff, with the images and files of the session's messages that it names. */
  function withAttachments({ events }, message) {
    const ids = new Set(message.attachmentsOf)
    const named = ids.size > 0 ? events.filter(({ type, data }) => type === 'user/message' && ids.has(data.id)) : []
    const attached = named.flatMap(({ data }) => data.content).filter(({ type }) => type === 'image' || type === 'file')
    const plain = userMessage(message)
    return { ...plain, content: [...plain.content, ...attached] }
  }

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
    const suspension = suspensions.get(sessionId)
    // Released any sooner, the session would start on a queue that its successor has too.
    suspension?.resolve(suspension.handingOver?.then((moveLateMessages) => moveLateMessages()).catch(() => {}))
    suspensions.delete(sessionId)
  }
  link.on('down', () => [...suspensions.keys()].forEach((sessionId) => release({ sessionId })))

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
      state.opening ??= createSuccessor(bridge, old, successorId).finally(() => (state.opening = undefined))
      await state.opening
    },

    async handOver({ sessionId, successorId, message, drop, stopped }) {
      const [old, successor] = [await agentOf(sessionId), await agentOf(successorId)]
      const handoff = withAttachments(await bridge.logs.of(sessionId), message)
      const suspension = suspensions.get(sessionId)
      if (suspension === undefined) throw new Error('the session is no longer suspended')
      suspension.handingOver = handOver(bridge, old, successor, handoff, drop, stopped)
      await suspension.handingOver
    },

    discardQueued: ({ sessionId, ids }) => discardQueued(bridge, sessionId, ids),

    async replaceHistory({ sessionId, message }) {
      const { session } = await agentOf(sessionId)
      const log = await bridge.logs.of(sessionId)
      const nodes = [...session.surface.nodes]
      if (log.events[nodes[0]].type === 'system/message') nodes.shift()
      const standing = nodes.map((seq) => log.events[seq].data).filter(({ source }) => STANDING_SOURCES.has(source?.kind))
      session.append('user/message', withAttachments(log, message), replacing(session, nodes))
      // dsh would put these back only at the next step, and this one would go without.
      for (const each of standing) session.append('user/message', { ...each, id: randomUUID() }, { surfaceOp: 'append' })
    },

    /** A finished command is the one thing that dsh shows in the chat and keeps from the model. */
    note({ sessionId, text, zh }) {
      const session = ctx.sessions.get(sessionId)
      const commandId = `dsh-hooks-${randomUUID()}`
      session?.append('command/run', { commandId, name: 'dsh-hooks', ...(zh && zh !== text && { args: zh }), source: { kind: 'user' } })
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
