// @ts-check
// Writes a recorded history into a session's log, at the end of its first turn. See replay.py.
import { existsSync, readFileSync } from 'node:fs'
import { join } from 'node:path'

export const inject = ['agents']

const APPEND = { surfaceOp: 'append' }
const MODEL = { kind: 'model', provider: 'deepseek-official', model: 'deepseek-v4-flash' }

/** @param {string} text */
const blocks = (text) => (text ? [{ type: 'text', text }] : [])

/**
 * @param {any} session
 * @param {{ turn: number, step: number }} place
 * @param {{ said: string[], text: string, calls: { name: string, arguments: object, result: string, failed: boolean }[] }} recorded
 */
function appendStep(session, place, { said, text, calls }) {
  const made = calls.map((call, at) => ({ id: `call-${place.step}-${at}`, name: call.name, arguments: JSON.stringify(call.arguments) }))
  session.append('step/start', place)
  for (const [at, words] of said.entries()) {
    session.append('user/message', { id: `said-${place.step}-${at}`, role: 'user', content: blocks(words), source: { kind: 'user' } }, APPEND)
  }
  const content = [...blocks(text), ...made.map((call) => ({ type: 'tool-call', ...call }))]
  const answer = { id: `answer-${place.step}`, role: 'assistant', source: MODEL, content }
  if (content.length > 0) session.append('assistant/message', { ...place, message: answer, stream: [] }, APPEND)
  for (const [at, { id, ...call }] of made.entries()) {
    const { result, failed } = calls[at]
    const source = { kind: 'tool', callId: id }
    const message = { id: `result-${id}`, role: 'tool', toolCallId: id, source, content: blocks(result), isError: failed }
    session.append('tool/call', { ...place, callId: id, ...call })
    session.append('tool/result', { ...place, message }, APPEND)
  }
  session.append('step/end', place)
}

/**
 * @param {any} ctx
 * @param {{ folder: string }} config
 */
export function apply(ctx, { folder }) {
  ctx.on('agent/turn-stopping', (/** @type {any} */ { agent: { session }, turn }) => {
    const file = join(folder, `${session.id}.json`)
    if (turn > 1 || !existsSync(file)) return
    for (const [at, step] of JSON.parse(readFileSync(file, 'utf8')).entries()) appendStep(session, { turn, step: at + 2 }, step)
  })
}
