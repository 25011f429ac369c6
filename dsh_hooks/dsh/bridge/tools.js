// @ts-check
// Tells the host of each tool call that the model made, when its result is logged.
import { createHash } from 'node:crypto'
import { resultOf } from './formats.js'

// The same as in model/answers.py.
const TOOL_SAMPLE_LENGTH = 600
const MOST_ARGUMENTS = 30

/** @param {string} text */
function sample(text) {
  if (text.length <= TOOL_SAMPLE_LENGTH) return text.toWellFormed()
  const half = TOOL_SAMPLE_LENGTH / 2
  const digest = createHash('sha256').update(text.slice(half, -half)).digest('hex').slice(0, 16)
  return `${text.slice(0, half)}…${digest}…${text.slice(-half)}`.toWellFormed()
}

/** @param {unknown} value */
const asText = (value) => (typeof value === 'string' ? value : JSON.stringify(value))

/**
 * Arguments that are no JSON object, or too many, are given as one.
 * @param {string} json
 */
function argumentsOf(json) {
  let parsed
  try {
    parsed = JSON.parse(json || '{}')
  } catch {
    // dsh gives the tool the text itself.
  }
  const named = parsed?.constructor === Object && Object.keys(parsed).length <= MOST_ARGUMENTS
  const entries = named ? Object.entries(parsed) : [['', json]]
  return Object.fromEntries(entries.map(([name, value]) => [sample(name), sample(asText(value))]))
}

/** @param {any} bridge */
export function forwardTools(bridge) {
  /** @type {(session: any, event: { type: string, data: any }) => void} */
  function observe(session, { type, data }) {
    if (type === 'tool/call' && bridge.wanted.has('tool_finished')) {
      const calls = (bridge.stateOf({ session }).openCalls ??= new Map())
      calls.set(data.callId, { call: data, began: performance.now() })
    } else if (type === 'tool/result') {
      const calls = bridge.stateOf({ session }).openCalls
      const { toolCallId, content, isError } = resultOf(data.message)
      const open = calls?.get(toolCallId)
      // A result that is written again, shorter, has no open call.
      if (!calls?.delete(toolCallId)) return
      const use = {
        name: open.call.name,
        arguments: argumentsOf(open.call.arguments),
        result: sample(content.map((/** @type {any} */ block) => asText(block.text ?? block)).join('\n')),
        failed: isError === true,
        seconds: (performance.now() - open.began) / 1000,
      }
      bridge.link.notifySoon('toolFinished', { session: bridge.describe(session.header), use })
    }
  }

  bridge.ctx.on('session/event', observe)
}
