// @ts-check
// Lets `dsh-hooks run` open and close sessions. dsh's SDK gives all sessions one directory and
// one model, and closes none. Commands come as notifications on its stream, which it ignores.
import { StringDecoder } from 'node:string_decoder'

const COMMAND = '{"method": "dsh-hooks.command"'
const CLOSES_BETWEEN_MARKS = 32

/** @typedef {{ sessionId: string }} Addressed */
/** @typedef {{ provider: string, model: string }} Route */

/** @param {(command: { id: number, name: string, params: unknown }) => void} receive */
function readCommands(receive) {
  const decoder = new StringDecoder('utf8')
  let partial = ''
  /** @param {Buffer | string} data */
  function onData(data) {
    const lines = decoder.write(data).split('\n')
    lines[0] = partial + lines[0]
    partial = lines.pop() ?? ''
    for (const line of lines) if (line.startsWith(COMMAND)) receive(JSON.parse(line).params)
  }
  // Unlike `on`, this does not start the stream before the SDK's own listener is there.
  process.stdin.prependListener('data', onData)
  return () => process.stdin.off('data', onData)
}

/**
 * @param {any} bridge
 * @param {(name: string, params: object) => void} announce
 * @param {(sessionId: string) => Promise<unknown>} pluginsDone
 */
export function serveTasks(bridge, announce, pluginsDone) {
  const { ctx, link } = bridge
  /** The sessions that work on a task of the run. @type {Set<string>} */
  const ours = new Set()
  /** @type {Map<string, (value?: unknown) => void>} */
  const awaitingRecord = new Map()

  /** @param {string} sessionId @returns {Promise<import('./logs.js').Log | undefined>} */
  const storedLog = (sessionId) =>
    bridge.logs.of(sessionId).catch((/** @type {any} */ error) => {
      if (error.code !== 'UNKNOWN_SESSION') throw error
    })

  /** @param {import('./logs.js').Log} log */
  function hasTask({ events, outline }) {
    const logged = events.filter(({ type }) => type === 'user/message').map(({ data }) => data)
    return [...logged, ...outline.queued].some(({ source }) => source.kind === 'user')
  }

  let closed = 0
  /** @type {unknown[]} */
  let cacheMarks = []
  /**
   * dsh writes its cache of sessions one at a time, and holds each session until then. Where tasks
   * end faster than that, the next waits in `catchUp` for the last mark but one, and memory stays flat.
   * @param {unknown} session
   */
  function markCache(session) {
    if (++closed % CLOSES_BETWEEN_MARKS === 0) {
      cacheMarks = [cacheMarks[1], ctx.get('sessionProjectionCache')?.write(session).catch(() => {})]
    }
  }

  /** @type {Record<string, (params: any) => unknown>} */
  const commands = {
    /** @param {Route} route */
    async checkRoute(route) {
      await ctx.llm.resolveCallConfig(route)
    },

    /**
     * Resumes a stored session, or else creates it. Says whether it has been given its task.
     * @param {Addressed & Route & { cwd: string }} params
     */
    async open({ sessionId, cwd, provider, model }) {
      const agentOptions = { provider, model }
      const stored = await storedLog(sessionId)
      const { agent, dispose } = stored
        ? await ctx.root.agents.resume({ resumeSessionId: sessionId, agentOptions })
        : await ctx.root.agents.create({ sessionId, agentOptions, meta: { cwd } })
      bridge.stateOf(agent).dispose = dispose
      ours.add(sessionId)
      // Read again: until now, a dsh that was still ending could write to it.
      return stored !== undefined && hasTask(await bridge.logs.of(sessionId))
    },

    /** Waits until a migration that an earlier dsh left is committed or undone. @param {Addressed} params */
    async settle({ sessionId }) {
      await link.firstStart
      await pluginsDone(sessionId)
    },

    /** @param {Addressed & { message: { id: string, text: string } }} params */
    send({ sessionId, message: { id, text } }) {
      const agent = ctx.agents.get(sessionId)
      const message = { id, role: 'user', content: [{ type: 'text', text }], source: { kind: 'user' } }
      // What a restart left in the queue shares this turn, and needs none of its own.
      if (agent.inbox.nextTurn.length > 0) agent.steer(message)
      else agent.followup(message)
      // dsh stops driving a goal when it restarts.
      const goal = ctx.get('goals')?.get(agent)
      if (goal?.phase === 'active' && goal.activation !== 'armed' && goal.roundsStarted < goal.maxGoalRounds) {
        ctx.get('goals').resume(agent, { id: goal.id, revision: goal.revision })
      }
    },

    /** @param {Addressed} params */
    async close({ sessionId }) {
      const agent = ctx.agents.get(sessionId)
      ours.delete(sessionId)
      if (agent === undefined) return
      await ctx.get('subagents')?.drainDescendants([agent])
      await bridge.stateOf(agent).dispose?.()
      markCache(agent.session)
    },

    catchUp: () => cacheMarks[0],

    /** @param {Addressed} params */
    recorded({ sessionId }) {
      awaitingRecord.get(sessionId)?.()
      awaitingRecord.delete(sessionId)
    },
  }

  // The run records a successor's id before the task can reach it, so that no kill can hide it.
  const { createSuccessor } = link.commands
  /** @param {Addressed & { successorId: string }} ends @param {AbortSignal} signal */
  link.commands.createSuccessor = async (ends, signal) => {
    if (ours.has(ends.sessionId)) {
      ours.add(ends.successorId)
      await new Promise((resolve) => {
        awaitingRecord.set(ends.successorId, resolve)
        announce('successor', ends)
      })
    }
    return createSuccessor(ends, signal)
  }

  // Profile sdk stores its log before each tool and step. sdk-minimal does so up to 200 ms late,
  // and after a kill its model would do a finished step again.
  /** @param {{ agent?: any }} work @param {() => Promise<unknown>} next */
  async function storeFirst({ agent }, next) {
    if (ours.has(agent?.id)) await ctx.sessions.flush(agent.session)
    return next()
  }
  ctx.on('tools/execute', storeFirst)
  ctx.on('agent/pre-step', storeFirst)

  ctx.effect(() =>
    readCommands(async ({ id, name, params }) => {
      try {
        announce('reply', { id, result: (await commands[name](params)) ?? null })
      } catch (/** @type {any} */ error) {
        announce('reply', { id, error: { message: String(error?.message ?? error), code: error?.name } })
      }
    }),
  )
}
