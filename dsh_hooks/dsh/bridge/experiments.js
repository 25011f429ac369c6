// @ts-check
// The host's commands for finding out why a request is refused, and for sending it mended.
import { randomUUID } from 'node:crypto'
import { changeUnwrapped, unwrapped } from './formats.js'
import { applyMends, mendsFor, textBlock } from './mends.js'
import { estimate } from './size.js'

/** @typedef {import('./mends.js').Message} Message */

const BYTES_PER_TOKEN = 4

/** @param {readonly Message[]} messages */
const bytesOf = (messages) => messages.reduce((sum, { content }) => sum + Buffer.byteLength(JSON.stringify(content)), 0)

/**
 * A request as it is to be sent: with the session's mends, and no more output than a plugin allowed its steps.
 * @param {any} options @param {any} state
 */
export function outgoing(options, state) {
  const allowed = options.purpose === 'compaction' ? state.override?.changed.maxTokens : undefined
  if (allowed < options.maxTokens) options = { ...options, maxTokens: allowed }
  return state.mends ? { ...options, messages: applyMends(options.messages, state.mends, state.notices) } : options
}

// A shorter answer may be an overflow in disguise, which only shows once it is over.
const TRUE_ANSWER_LENGTH = 2000

/** @param {any} bridge */
export function experimentCommands(bridge) {
  const { ctx } = bridge

  /** @param {string} sessionId */
  function lastStep(sessionId) {
    const agent = ctx.agents.get(sessionId)
    const state = agent && bridge.stateOf(agent)
    if (state?.attempt === undefined) throw new Error('the session has no request under way')
    return { agent, state, options: state.sent }
  }

  return {
    /** @param {{ sessionId: string }} params */
    requestItems({ sessionId }) {
      const tools = new Map()
      return lastStep(sessionId).options.messages.map(unwrapped).map((/** @type {Message} */ message) => {
        for (const block of message.content) if (block.type === 'tool-call') tools.set(block.id, block.name)
        const { id, role, source, toolCallId: callId } = message
        return { id, role, source: source?.kind, mends: mendsFor(message), callId, tool: tools.get(callId) }
      })
    },

    /** @param {{ sessionId: string, mends: import('./mends.js').Mends, notices: import('./mends.js').Notices }} params */
    mend({ sessionId, mends, notices }) {
      const { state } = lastStep(sessionId)
      state.mends ??= {}
      state.notices = notices
      for (const [id, added] of Object.entries(mends)) state.mends[id] = [...(state.mends[id] ?? []), ...added]
    },

    /**
     * Gives the failure, or null as soon as a true answer begins. The rest of that is not waited for.
     * @param {{ sessionId: string, variant: any, notices: import('./mends.js').Notices, padding: string, mark: string }} params
     * @param {AbortSignal} signal
     */
    async experiment({ sessionId, variant, notices, padding, mark }, signal) {
      const { agent, options: refused } = lastStep(sessionId)
      let messages = applyMends(refused.messages, variant.mends, notices)
      let missing = bytesOf(refused.messages) - bytesOf(messages)
      if (variant.paddedTo !== null) {
        const opening = { id: randomUUID(), role: 'user', content: [textBlock('Say ok.')], source: { kind: 'user' } }
        messages = [...messages.slice(0, messages[0]?.role === 'system' ? 1 : 0), opening]
        missing = (variant.paddedTo - estimate({ ...refused, messages }, agent.session).tokens) * BYTES_PER_TOKEN
      }
      // Within the last message, since providers check a history differently once a new turn has begun.
      const last = messages.findLastIndex(({ role }) => role === 'user' || role === 'tool')
      const ending = textBlock(padding.repeat(Math.ceil(Math.max(missing, 0) / padding.length)) + mark)
      messages[last] = changeUnwrapped(messages[last], (message) => ({ ...message, content: [...message.content, ending] }))

      const enough = new AbortController()
      const maxTokens = variant.maxTokens ?? refused.maxTokens
      const options = { ...refused, messages, maxTokens, signal: AbortSignal.any([signal, enough.signal]) }
      /** @type {any} */
      const call = { agent, purpose: 'experiment' }
      bridge.ownCalls.set(options, call)
      let written = 0
      for await (const chunk of ctx.llm.stream(options)) {
        if (chunk.type === 'finish') return chunk.reason.failure ? (call.record?.failure ?? chunk.reason.failure) : null
        written += chunk.text?.length ?? 0
        if (chunk.type === 'tool-call-delta' || written > TRUE_ANSWER_LENGTH) {
          call.record.cutShort = true
          enough.abort()
          break
        }
      }
      return null
    },
  }
}
