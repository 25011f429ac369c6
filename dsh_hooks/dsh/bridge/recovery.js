// Hands a failed step to the host, in place of dsh's own retry loop.
import { randomUUID } from 'node:crypto'
import { setTimeout as sleep } from 'node:timers/promises'
import { failureToDsh } from './requests.js'

const RESTART_PATIENCE_MS = 3000
const LONGEST_TIMER_MS = 2 ** 31 - 1

export function forwardFailures(bridge) {
  const { ctx, link } = bridge
  const pending = new Map()
  // A reloaded bridge counts from 1 again, so its retries must be a chain of their own.
  const instance = randomUUID().slice(0, 8)

  async function recover(payload, next) {
    const { agent, signal, retryPolicy } = payload
    const { attempt } = bridge.stateOf(agent)
    if (attempt?.failure === undefined) return next()
    const recovery = { payload, next }
    const { replaceGeneration } = agent.session.surface
    const ask = () => link.ask('requestError', { ...attempt, policy: retryPolicy ?? null }, signal)
    pending.set(attempt.request.id, recovery)
    let resend = await ask()
    if (resend === undefined && recovery.scheduled === undefined) {
      // The host died before it had decided. If it got as far as a shorter history, that is sent.
      if (agent.session.surface.replaceGeneration > replaceGeneration) resend = true
      else if (await link.comesBack(RESTART_PATIENCE_MS, signal)) resend = await ask()
    }
    pending.delete(attempt.request.id)
    if (signal.aborted) return
    if (resend === undefined) {
      // The host is gone. A retry that it had scheduled stands; all else is up to dsh.
      if (recovery.scheduled === undefined || link.closed) return recovery.downstream ?? next()
      const left = Math.min(recovery.dueAt - Date.now(), LONGEST_TIMER_MS)
      resend = await sleep(Math.max(left, 0), true, { signal }).catch(() => false)
    }
    if (!resend) return
    if (recovery.scheduled) agent.session.append('llm/retry-started', recovery.scheduled)
    return { kind: 'retry' }
  }

  ctx.on('agent/request-error', recover, { prepend: true })

  return {
    async recover({ requestId }) {
      const recovery = pending.get(requestId)
      if (recovery === undefined) return false
      // With no policy `llm-retry` passes, while compaction and image offload still get their turn.
      recovery.payload.retryPolicy = undefined
      recovery.downstream ??= Promise.resolve(recovery.next())
      return (await recovery.downstream)?.kind === 'retry'
    },

    logRetry({ requestId, failure, retry: { by, delay, maxRetries } }) {
      const recovery = pending.get(requestId)
      if (recovery === undefined) return
      const { agent, turn, step, provider } = recovery.payload
      // Counted here, because a gap in the count would make the stored session unloadable.
      const { retryChains } = bridge.stateOf(agent)
      const key = JSON.stringify([turn, step, provider, by])
      const chain = retryChains.get(key) ?? { retryId: randomUUID(), retry: 0 }
      const scheduled = { retryId: chain.retryId, turn, step, retry: chain.retry + 1 }
      const delayMs = Math.round(delay * 1000)
      agent.session.append('llm/retry', {
        ...scheduled,
        ...(maxRetries >= scheduled.retry ? { mode: 'normal', maxRetries } : { mode: 'always' }),
        provider,
        policyKey: `dsh-hooks:${instance}:${by}`,
        delayMs: Math.min(delayMs, LONGEST_TIMER_MS),
        failure: failureToDsh(failure, recovery.payload.failure),
      })
      retryChains.set(key, scheduled)
      Object.assign(recovery, { scheduled, dueAt: Date.now() + delayMs })
    },
  }
}
