// @ts-check
// Speaks to the model within a turn: a message before its next request, or "go on" after a cut.
//
// Once dsh has seen a `max-tokens` finish, the turn ends as `max-tokens` whatever follows, and a
// caller gets only the last message. So a cut answer is logged as an attempt, and the next attempt
// starts with its text: the history and the caller get one whole answer.
import { randomUUID } from 'node:crypto'

const GO_ON = 'GOING_ON'
// For the earlier text when the rest has no text block of its own. No adapter counts this far.
const SPARE_INDEX = 1_000_000

/**
 * @typedef {{ text: string, count: number, messages: object[] }} Earlier
 * The parts of the step's answer so far, and the messages that show them to the model.
 */

/** @param {{ id: string, text: string }} message */
const userMessage = ({ id, text }) => ({ id, role: 'user', content: [{ type: 'text', text }], source: { kind: 'user' } })

/**
 * Keeps a cut answer for the step's next attempt, and gives the failure that ends this one.
 * @param {{ earlier?: Earlier }} state
 * @param {{ provider: string, model: string }} request
 * @param {import('./answers.js').Watch} watch
 * @param {any} replayState
 * @param {string} goOn
 */
export function carryOver(state, { provider, model }, { text, blocks }, replayState, goOn) {
  // Some providers want their reasoning back, but only with its signature.
  const replays = replayState?.blocks?.length === blocks.length && blocks.every(({ type }) => type !== 'tool-call')
  const content = replays ? blocks : [{ type: 'text', text }]
  const source = { kind: 'model', provider, model, ...(replays && { replayState }) }
  const answer = { id: randomUUID(), role: 'assistant', content, source }
  const earlier = state.earlier ?? { text: '', count: 0, messages: [] }
  state.earlier = {
    text: earlier.text + text,
    count: earlier.count + 1,
    messages: [...earlier.messages, answer, userMessage({ id: randomUUID(), text: goOn })],
  }
  return { code: GO_ON, message: 'the answer was cut off, and goes on in the next attempt' }
}

/**
 * Puts `text` in front of the first thing that the model writes after its reasoning.
 * @param {string} text
 * @param {AsyncIterable<any>} rest
 */
async function* joined(text, rest) {
  let joinedAt, sparePosition
  let reasoningBlocks = 0
  for await (let chunk of rest) {
    const opens = chunk.type === 'block-start' && chunk.blockType !== 'reasoning'
    if (joinedAt === undefined && (opens || (chunk.type === 'finish' && !chunk.reason.failure))) {
      const index = (joinedAt = chunk.blockType === 'text' ? chunk.index : SPARE_INDEX)
      yield { type: 'block-start', index, blockType: 'text' }
      yield { type: 'text-delta', index, text }
      if (index !== SPARE_INDEX) continue
      yield { type: 'block-end', index, block: { type: 'text', text } }
      sparePosition = reasoningBlocks
    }
    if (chunk.type === 'block-start' && !opens) reasoningBlocks++
    if (chunk.type === 'block-end' && chunk.index === joinedAt) {
      chunk = { ...chunk, block: { ...chunk.block, text: text + chunk.block.text } }
    } else if (sparePosition !== undefined && chunk.replayState?.blocks) {
      // dsh drops the signatures unless there is one entry for each block.
      const blocks = chunk.replayState.blocks.toSpliced(sparePosition, 0, { type: 'text' })
      chunk = { ...chunk, replayState: { ...chunk.replayState, blocks } }
    }
    yield chunk
  }
}

/**
 * Call it last, so that its listeners are asked first.
 * @param {any} bridge
 */
export function steeringCommands(bridge) {
  const { ctx } = bridge

  /** @type {(options: any, next: () => unknown) => unknown} */
  function continueAnswer(options, next) {
    const agent = options.purpose === undefined && ctx.agents.get(options.sessionId)
    const earlier = agent && bridge.stateOf(agent).earlier
    if (!earlier || bridge.ownCalls.has(options)) return next()
    // The longer request comes through here too, and again if another part of the bridge changes it.
    const isOurs = (/** @type {{ id: string }} */ { id }) => earlier.messages.some((/** @type {any} */ ours) => ours.id === id)
    if (options.messages.some(isOurs)) return next()
    const rest = ctx.llm.stream({ ...options, messages: [...options.messages, ...earlier.messages] })
    return earlier.text === '' ? rest : joined(earlier.text, rest)
  }

  /** @type {(payload: any, next: () => unknown) => unknown} */
  const resendAtOnce = ({ failure }, next) => (failure.code === GO_ON ? Promise.resolve({ kind: 'retry' }) : next())

  /** @type {(payload: any, next: () => unknown) => unknown} */
  function deliver({ agent }, next) {
    const { told } = bridge.stateOf(agent)
    // In a new session, dsh has yet to log the system prompt and the task.
    if (told?.length && agent.session.surface.nodes.length > 0) {
      for (const message of told.splice(0)) agent.session.append('user/message', message, { surfaceOp: 'append' })
    }
    return next()
  }

  /** @type {(session: object, event: { type: string }) => void} */
  function forget(session, { type }) {
    if (type === 'step/end') bridge.stateOf({ session }).earlier = undefined
    else if (type === 'turn/end') bridge.stateOf({ session }).told = undefined
  }

  ctx.on('llm/stream', continueAnswer, { prepend: true })
  ctx.on('agent/request-error', resendAtOnce, { prepend: true })
  ctx.on('agent/request', deliver)
  ctx.on('session/event', forget)

  return {
    /** @param {{ sessionId: string, message: { id: string, text: string } }} params */
    tell({ sessionId, message }) {
      const agent = ctx.agents.get(sessionId)
      if (agent === undefined) throw bridge.unknown(sessionId)
      const state = bridge.stateOf(agent)
      state.told = [...(state.told ?? []), userMessage(message)]
    },
  }
}
