// @ts-check
// Gives the host what was said and done in a session, and rewrites tool results when it asks.
// What each message counts as is decided in dsh/history.py.
import { replacing, resultOf, withResult } from './formats.js'

/**
 * @typedef {import('./logs.js').LogEvent} LogEvent
 * @typedef {import('./logs.js').Log} Log
 * @typedef {{ log: Log, at: number, end: number, skipFrom: number, skipTo: number, state: any, notice?: string }} Reader
 */

// A page is one message on the pipe, which holds up all others for as long as it takes.
const PAGE_CHARACTERS = 250_000
const PAGE_EVENTS = 20_000
const STEP_EVENTS = new Set(['assistant/message', 'tool/call', 'tool/result'])

/**
 * An attachment is named with the path at which a tool can open it.
 * @param {any} ctx
 * @param {readonly any[]} blocks
 */
export function textOf(ctx, blocks) {
  const texts = blocks.flatMap(({ type, text, attachment }) => {
    if (type === 'text') return text
    if (type !== 'image' && type !== 'file') return []
    const path = ctx.get('attachments')?.[`${type}HostPath`]?.(attachment)
    return `[${type} ${attachment.name ?? 'attached'}${path ? `, stored at ${path}` : ''}]`
  })
  return texts.join('\n').toWellFormed()
}

/**
 * @param {any} ctx
 * @param {Reader} reader
 * @param {LogEvent} event
 */
function factsOf(ctx, reader, { type, seq, data, surfaceOp }) {
  switch (type) {
    case 'user/message':
      return { id: data.id, source: data.source.kind, text: textOf(ctx, data.content) }
    case 'assistant/message':
      // An answer that the host withholds from the provider is withheld here too, with its calls.
      reader.notice = reader.state?.mends?.[data.message.id]?.includes('content') ? reader.state.notices.content : undefined
      return { text: reader.notice ?? textOf(ctx, data.message.content) }
    case 'tool/call':
      return { id: data.callId, name: data.name, text: reader.notice ?? data.arguments }
    case 'tool/result': {
      if (surfaceOp !== 'append') return undefined
      const { toolCallId: id, content, isError } = resultOf(data.message)
      const rewrite = reader.log.outline.rewriteOf(seq)
      const rewritten = rewrite && textOf(ctx, resultOf(rewrite.data.message).content)
      return { id, text: textOf(ctx, content), isError, error: data.error, rewritten }
    }
    case 'todo/write':
      return { todos: data.todos }
    case 'compaction/summary':
      return { text: textOf(ctx, data.summary) }
    default:
      return undefined
  }
}

/**
 * @param {Log} log
 * @param {number | null} ends How many steps to keep at each end, if not all.
 * @param {any} state What the bridge knows of the session, if it is live.
 * @returns {Reader}
 */
function readerOf(log, ends, state) {
  const answers = log.outline.answers
  const [skipFrom, skipTo] = ends && answers.length > 2 * ends ? [answers[ends], answers.at(-ends)] : [0, 0]
  return { log, at: 0, end: log.events.length, skipFrom, skipTo, state }
}

/**
 * @param {any} ctx
 * @param {Reader} reader
 */
function nextPage(ctx, reader) {
  const { log, skipFrom, skipTo } = reader
  const events = []
  const end = Math.min(reader.end, reader.at + PAGE_EVENTS)
  for (let characters = 0; reader.at < end && characters < PAGE_CHARACTERS; reader.at++) {
    const event = log.events[reader.at]
    const { type, seq } = event
    if (skipTo > 0 && (seq === skipFrom || seq === skipTo)) events.push({ type: 'gap', seq })
    if (seq >= skipFrom && seq < skipTo && STEP_EVENTS.has(type) && !log.outline.questions.has(seq)) continue
    const facts = factsOf(ctx, reader, event)
    if (facts === undefined) continue
    events.push({ type, seq, ...facts })
    characters += 100 + (facts.text?.length ?? 0)
  }
  return events
}

/** @param {any} bridge */
export function transcriptCommands(bridge) {
  const { ctx } = bridge
  /** @type {Map<number, Reader>} */
  const readers = new Map()
  bridge.link.on('down', () => readers.clear())

  /**
   * The tool results that the model sees now, each by the `seq` under which it was first logged.
   * @param {string} sessionId
   * @returns {Promise<Map<number, LogEvent>>}
   */
  async function currentResults(sessionId) {
    const { events, outline } = await bridge.logs.of(sessionId)
    const nodes = ctx.sessions.get(sessionId)?.surface.nodes ?? []
    const results = nodes.filter((/** @type {number} */ seq) => events[seq].type === 'tool/result')
    return new Map(results.map((/** @type {number} */ seq) => [outline.originOf(seq), events[seq]]))
  }

  return {
    /** @param {{ sessionId: string, readerId: number, ends: number | null }} params */
    async readHistory({ sessionId, readerId, ends }) {
      const session = ctx.sessions.get(sessionId)
      const reader = readers.get(readerId) ?? readerOf(await bridge.logs.of(sessionId), ends, session && bridge.stateOf({ session }))
      readers.set(readerId, reader)
      // The host files events under their seq, which a kill would give to others if these were lost.
      if (session && reader.at === 0) await ctx.sessions.flush(session)
      const { header, inheritedEventCount } = reader.log
      const events = nextPage(ctx, reader)
      return { events, more: reader.at < reader.end, origin: header.origin, inheritedEventCount }
    },

    /** @param {{ readerId: number }} params */
    closeHistory: ({ readerId }) => readers.delete(readerId),

    /** @param {{ sessionId: string }} params */
    async shownResults({ sessionId }) {
      const results = [...(await currentResults(sessionId))]
      return results.map(([seq, { data }]) => [seq, Buffer.byteLength(textOf(ctx, resultOf(data.message).content))])
    },

    /**
     * Logs each change as dsh's own pruner does, so that its token meter follows.
     * @param {{ sessionId: string, texts: [number, string][] }} params
     */
    async rewriteResults({ sessionId, texts }) {
      const results = await currentResults(sessionId)
      const session = ctx.sessions.get(sessionId)
      // dsh would accept it, and then refuse to load the session again.
      if (ctx.agents.get(sessionId)?.status !== 'running') throw new Error('results can be rewritten only within a turn')
      for (const [origin, text] of texts) {
        const result = results.get(origin)
        if (result === undefined) continue
        const { seq, data } = result
        const shadowedTokenCount = ctx.get('tokenMeter')?.estimateMessage(data.message) ?? 0
        session.append('compaction/prune', { shadowedRange: { start: seq, end: seq }, shadowedSeqs: [seq], shadowedTokenCount })
        const message = withResult(data.message, [{ type: 'text', text }])
        session.append('tool/result', { ...data, message }, replacing(session, [seq]))
      }
    },
  }
}
