// Wraps every model call: admission before it, and its outcome after.
import { randomUUID } from 'node:crypto'
import { estimate } from './size.js'
import { Tap, listen } from './tap.js'

const failureToHost = ({ code, message, status, providerRetryAfterMs }) => ({
  code,
  message,
  status,
  retryAfter: providerRetryAfterMs > 0 ? providerRetryAfterMs / 1000 : null,
})

export function failureToDsh({ code, message, status, retryAfter }, original = {}) {
  const { providerRetryAfterMs: _unbelieved, ...kept } = original
  return {
    ...kept,
    code,
    message: message || code,
    ...(status >= 100 && status <= 599 && { status }),
    ...(retryAfter > 0 && { providerRetryAfterMs: retryAfter * 1000 }),
  }
}

const finish = (failure) => ({ type: 'finish', reason: { kind: 'error', failure } })

function usageToHost(usage) {
  if (usage === undefined) return {}
  const cachedTokens = usage.cacheReadTokens ?? 0
  const inputTokens = usage.inputTokens + cachedTokens + (usage.cacheWriteTokens ?? 0)
  return { inputTokens, cachedTokens, outputTokens: usage.outputTokens }
}

export function forwardRequests(bridge) {
  const { ctx, link } = bridge
  ctx.effect(listen)

  async function* attempt(options, agent, next) {
    const own = bridge.ownCalls.get(options)
    const state = bridge.stateOf(agent)
    const request = {
      id: randomUUID(),
      session: bridge.describe(agent.session.header),
      provider: options.provider,
      model: options.model,
      turn: state.turn,
      step: state.step,
      maxTokens: options.maxTokens,
      purpose: own?.purpose ?? options.purpose ?? 'agent',
      ...estimate(options, agent.session),
    }
    const record = { request }
    if (own) own.record = record
    else if (request.purpose === 'agent') state.attempt = record
    const tap = new Tap()
    let outcome = { cancelled: true }
    let usage, deadline, timedOut, iterator, began
    try {
      const { wanted } = bridge
      const admission = await link.ask('admit', request, options.signal)
      if (admission?.refusal) {
        record.failure = admission.refusal
        return yield finish(failureToDsh(admission.refusal))
      }
      if (admission?.deadline) {
        deadline = setTimeout(() => {
          timedOut = { code: 'TIMEOUT', message: `no data arrived within ${admission.deadline} s` }
          tap.abort(new Error(timedOut.message))
        }, admission.deadline * 1000)
      }
      iterator = tap.run(() => next()[Symbol.asyncIterator]())
      for (;;) {
        const { done, value: chunk } = await tap.run(() => iterator.next())
        clearTimeout(deadline)
        if (done) return
        if (chunk.type === 'usage') usage = chunk.usage
        else if (!began && chunk.type !== 'finish') {
          began = true
          if (admission?.awaitsRecovery) link.notify('answering', { id: request.id })
        }
        if (chunk.type !== 'finish' || options.signal?.aborted) {
          yield chunk
        } else if (chunk.reason.kind !== 'error' && !(timedOut && chunk.reason.failure)) {
          outcome = { cancelled: chunk.reason.kind === 'aborted', ...usageToHost(usage) }
          if (admission?.mayTransform === false && !outcome.cancelled) record.sparedUnder = wanted
          yield chunk
        } else {
          request.maxTokens ??= tap.maxTokens()
          const raw = timedOut ?? chunk.reason.failure
          const failure = failureToHost({ ...raw, message: tap.scrub(raw.message).toWellFormed() })
          failure.billed = began === true || raw.code === 'EMPTY_RESPONSE'
          const question = { failure, response: timedOut ? null : tap.response(), provider: request.provider }
          record.failure = (await link.ask('classify', question)) ?? failure
          outcome = { failure: record.failure }
          yield { ...chunk, ...finish(failureToDsh(record.failure, raw)) }
        }
      }
    } finally {
      clearTimeout(deadline)
      link.notify('finished', { id: request.id, outcome: { ...outcome, headers: tap.headers } })
      await iterator?.return?.()
    }
  }

  ctx.on('llm/stream', (options, next) => {
    const agent = bridge.ownCalls.get(options)?.agent ?? ctx.agents.get(options.sessionId)
    return agent === undefined ? next() : attempt(options, agent, next)
  })
}
