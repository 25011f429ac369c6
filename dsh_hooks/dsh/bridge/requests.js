// Wraps every model call: admission before it, and its outcome after.
import { randomUUID } from 'node:crypto'
import { forwardAccounts } from './accounts.js'
import { Watch } from './answers.js'
import { Bypass, withBypass } from './bypass.js'
import { outgoing } from './experiments.js'
import { Gate } from './gate.js'
import { keepLogOutOfResends, withResends } from './resends.js'
import { estimate } from './size.js'
import { carryOver } from './steering.js'
import { Tap, listen } from './tap.js'

const failureToHost = ({ code, message, messageZh, status, providerRetryAfterMs }) => ({
  code,
  message,
  messageZh,
  status,
  retryAfter: providerRetryAfterMs > 0 ? providerRetryAfterMs / 1000 : null,
})

export function failureToDsh({ code, message, status, retryAfter }, original = {}) {
  const { providerRetryAfterMs: _unbelieved, messageZh: _ours, ...kept } = original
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
  const tellAccount = forwardAccounts(link)
  const gate = new Gate(ctx)
  const instance = randomUUID()
  let count = 0
  ctx.inject(['deepseekLlmApiExtensions'], (scope) => {
    const isResending = (id) => ctx.agents.get(id) !== undefined && bridge.stateOf(ctx.agents.get(id)).resending === true
    scope.effect(() => keepLogOutOfResends(scope.deepseekLlmApiExtensions, isResending))
  })

  // `next` sends only dsh's own options, and only once. Anything else is a call of its own.
  const underWay = new WeakSet()
  function sendAnew(options) {
    const copy = { ...options }
    underWay.add(copy)
    return ctx.llm.stream(copy)
  }

  async function* attempt(options, agent, next, record = {}) {
    const own = bridge.ownCalls.get(options)
    const state = bridge.stateOf(agent)
    const sent = own ? options : outgoing(options, state)
    const request = {
      id: `${instance}-${++count}`,
      session: bridge.describe(agent.session.header),
      provider: options.provider,
      model: options.model,
      turn: state.turn,
      step: state.step,
      maxTokens: sent.maxTokens,
      purpose: own?.purpose ?? options.purpose ?? 'agent',
      ...estimate(options, agent.session),
    }
    record.request = request
    if (own) own.record = record
    else if (request.purpose === 'agent') Object.assign(state, { attempt: record, sent })
    const tap = new Tap()
    const watch = new Watch(bridge, request, options, tap)
    let outcome = { cancelled: true }
    let admission, usage, deadline, timedOut, iterator, began
    const { wanted } = bridge
    const maySend = link.ask('admit', request, options.signal).then((answer) => {
      admission = answer
      if (admission?.refusal) return false
      if (admission?.deadline) {
        deadline = setTimeout(() => {
          timedOut = { code: 'TIMEOUT', message: `no data arrived within ${admission.deadline} s`, messageZh: `${admission.deadline} 秒内没有收到数据` }
          tap.abort(new Error(timedOut.message))
        }, admission.deadline * 1000)
      }
      watch.start()
      return true
    })
    try {
      const unchanged = sent === options && next !== undefined
      let first
      if ((unchanged && gate.holds(options, maySend)) || (await maySend)) {
        iterator = tap.run(() => (unchanged ? next() : sendAnew(sent))[Symbol.asyncIterator]())
        first = await tap.run(() => iterator.next())
      }
      if (!(await maySend)) {
        record.failure = admission.refusal
        return yield finish(failureToDsh(admission.refusal))
      }
      for (; ; first = undefined) {
        const { done, value: chunk } = first ?? (began ? yield new Bypass(iterator, watch.takesToken) : await tap.run(() => iterator.next()))
        clearTimeout(deadline)
        if (watch.failure && !options.signal?.aborted) {
          outcome = { failure: (record.failure = watch.failure) }
          return yield finish(failureToDsh(watch.failure))
        }
        if (done) return
        watch.add(chunk)
        if (chunk.type === 'usage') usage = chunk.usage
        else if (!began && chunk.type !== 'finish') {
          began = true
          if (admission?.awaitsRecovery) link.notify('answering', { id: request.id })
        }
        if (chunk.type !== 'finish' || options.signal?.aborted) {
          yield chunk
          continue
        }
        const { kind } = chunk.reason
        const raw = kind === 'error' || (timedOut && chunk.reason.failure) ? (timedOut ?? chunk.reason.failure) : undefined
        let failure
        if (raw) {
          const given = failureToHost({ ...raw, message: tap.scrub(raw.message).toWellFormed() })
          given.billed = began === true || raw.code === 'EMPTY_RESPONSE'
          Object.assign(given, { address: tap.address, systemError: timedOut ? undefined : tap.errorCode })
          const question = { failure: given, response: timedOut ? null : tap.response(), provider: request.provider }
          failure = (await link.ask('classify', question)) ?? given
        }
        const cancelled = !raw && kind === 'aborted'
        const earlier = request.purpose === 'agent' ? state.earlier : undefined
        const verdict = cancelled ? undefined : await watch.check(kind, failure, usageToHost(usage), earlier)
        failure = verdict?.goOn ? undefined : (verdict?.failure ?? failure)
        outcome = { failure, cancelled, ...usageToHost(usage) }
        if (failure) {
          request.maxTokens ??= tap.maxTokens()
          record.failure = failure
          yield finish(failureToDsh(failure, raw))
        } else if (verdict?.goOn) {
          yield finish(carryOver(state, request, watch, chunk.replayState, verdict.goOn))
        } else {
          if (admission?.mayTransform === false && !cancelled) record.sparedUnder = wanted
          yield chunk
        }
      }
    } finally {
      await maySend // The host hears of no end before the admission is over.
      clearTimeout(deadline)
      watch.stop()
      if (record.cutShort) outcome = { inputTokens: request.tokens }
      tellAccount(request.provider, tap)
      link.notifySoon('finished', { id: request.id, outcome, headers: tap.headers })
      await iterator?.return?.()
    }
  }

  function wrap(options, next) {
    const agent = bridge.ownCalls.get(options)?.agent ?? ctx.agents.get(options.sessionId)
    if (agent === undefined || underWay.has(options)) return next()
    if (options.purpose !== 'compaction') return withBypass(attempt(options, agent, next))
    return withResends(bridge, options, (record) => withBypass(attempt(options, agent, undefined, record)))
  }

  // First, so that dsh's own listeners do their work while the host decides.
  ctx.on('llm/stream', wrap, { prepend: true })
}
