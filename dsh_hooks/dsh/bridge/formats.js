// @ts-check
// Where the session log of dsh 0.1 differs from today's. The rest of the bridge sees today's shape.

const FIRST_FORMAT_WITH_SEQ_NAMES = 3

/**
 * @typedef {{ type: string, [field: string]: any }} Block
 * @typedef {{ content: readonly Block[], [field: string]: any }} ResultMessage
 */

/**
 * The options of an `append` that puts its event in place of these nodes of the conversation.
 * @param {{ header: { version: number } }} session
 * @param {readonly number[]} nodes
 */
export function replacing(session, nodes) {
  const [first, last] = [nodes[0], nodes.at(-1)]
  const range =
    session.header.version < FIRST_FORMAT_WITH_SEQ_NAMES ? { start: first, end: last } : { startSeq: first, endSeq: last }
  return { surfaceOp: { op: 'replace', ...range }, sourceEventSeqs: [...nodes] }
}

/**
 * dsh 0.1 wraps a tool's result in one block.
 * @param {ResultMessage} message
 */
const wrapperOf = ({ content }) => (content[0]?.type === 'tool-result' ? content[0] : undefined)

/**
 * The `toolCallId`, `content` and `isError` of a `tool/result` event's message.
 * @param {ResultMessage} message
 */
export const resultOf = (message) => wrapperOf(message) ?? message

/**
 * The same `tool/result` message with other content.
 * @param {ResultMessage} message
 * @param {readonly Block[]} content
 */
export function withResult(message, content) {
  const wrapper = wrapperOf(message)
  return { ...message, content: wrapper ? [{ ...wrapper, content }] : content }
}

/**
 * A message of a request, with a tool's result in the role `tool` as it is today.
 * @param {any} message
 */
export function unwrapped(message) {
  const wrapper = wrapperOf(message)
  return wrapper ? { ...message, role: 'tool', toolCallId: wrapper.toolCallId, content: wrapper.content } : message
}

/**
 * Changes a message in today's shape, and gives it back in the shape that it came in.
 * @param {any} message
 * @param {(message: any) => any} change
 */
export function changeUnwrapped(message, change) {
  const changed = change(unwrapped(message))
  return wrapperOf(message) && changed.role === 'tool' ? withResult(message, changed.content) : changed
}
