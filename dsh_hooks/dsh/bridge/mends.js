// @ts-check
// Changes single messages of a request on its way out, as the host asks. The log stays as it is.
import { changeUnwrapped } from './formats.js'

/**
 * @typedef {{ type: string, text?: string, id?: string, name?: string, arguments?: string }} Block
 * @typedef {{ id: string, role: string, content: Block[], source?: any, toolCallId?: string }} Message
 * @typedef {Record<string, string[]>} Mends The mends of each message by its id; `*` is every message.
 * @typedef {Record<string, string>} Notices What the model is told in place of what a mend removes.
 */

/** @param {string} text @returns {Block} */
export const textBlock = (text) => ({ type: 'text', text })

/** @param {Message} message @param {string} type */
const has = (message, type) => message.content.some((block) => block.type === type)

/** A tool call's arguments are JSON, in which half a surrogate pair may stand as an escape. @param {Block} block */
function wellFormed(block) {
  if (block.text !== undefined) return block.text.isWellFormed() ? block : { ...block, text: block.text.toWellFormed() }
  if (block.arguments === undefined) return block
  try {
    const parsed = JSON.parse(block.arguments)
    const mended = JSON.stringify(parsed, (_, value) => (typeof value === 'string' ? value.toWellFormed() : value))
    return mended === JSON.stringify(parsed) ? block : { ...block, arguments: mended }
  } catch {
    return block
  }
}

/** The mends that would change a message. @param {Message} message */
export function mendsFor(message) {
  const applies = {
    characters: message.content.some((block) => wellFormed(block) !== block),
    reasoning: has(message, 'reasoning'),
    images: has(message, 'image'),
    calls: has(message, 'tool-call'),
    content: true,
  }
  return Object.entries(applies).flatMap(([mend, does]) => (does ? [mend] : []))
}

/** @param {Message} message @param {string[]} mends @param {Notices} notices */
function mendedContent({ content }, mends, notices) {
  if (mends.includes('content')) return [textBlock(notices.content)]
  if (mends.includes('characters')) content = content.map(wellFormed)
  if (mends.includes('reasoning')) content = content.filter(({ type }) => type !== 'reasoning')
  if (mends.includes('images')) content = content.map((block) => (block.type === 'image' ? textBlock(notices.images) : block))
  return content.length > 0 ? content : [textBlock(notices.reasoning)]
}

/** In the user's role, since a model that saw itself write calls as text would do so again. @param {Message} message @param {Block[]} content @returns {Message} */
const retold = ({ id }, content) => ({ id, role: 'user', content, source: { kind: 'user' } })

/** @param {Block} block @returns {Block[]} */
function asText(block) {
  if (block.type === 'tool-call') return [textBlock(`Tool ${block.name} was called with ${block.arguments}`)]
  return block.type === 'reasoning' ? [] : [block]
}

/** @param {readonly Message[]} messages @param {Mends} chosen @param {Notices} notices @returns {Message[]} */
export function applyMends(messages, chosen, notices) {
  /** @type {Set<string | undefined>} The calls that are no longer calls, whose results must be text too. */
  const retoldCalls = new Set()
  /** @param {Message} message */
  function mend(message) {
    if (message.role === 'assistant') retoldCalls.clear()
    const asked = [...(chosen[message.id] ?? []), ...(chosen['*'] ?? [])]
    const mends = asked.length > 0 ? mendsFor(message).filter((mend) => asked.includes(mend)) : []
    const orphaned = message.role === 'tool' && retoldCalls.has(message.toolCallId)
    if (mends.length === 0 && !orphaned) return message
    const content = mendedContent(message, mends, notices)
    if (orphaned) return retold(message, [textBlock('The tool returned:'), ...content])
    if (has(message, 'tool-call') && (mends.includes('calls') || mends.includes('content'))) {
      for (const block of message.content) if (block.type === 'tool-call') retoldCalls.add(block.id)
      return retold(message, [textBlock(notices.calls), ...content.flatMap(asText)])
    }
    // What the provider signed is replayed only beside the very blocks that it was given with.
    const { replayState: _replayState, ...source } = message.source ?? {}
    return { ...message, content, source: content.length === message.content.length && !mends.includes('content') ? message.source : source }
  }
  return messages.map((message) => changeUnwrapped(message, mend))
}
