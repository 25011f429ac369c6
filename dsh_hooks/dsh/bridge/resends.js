// @ts-check
// Resending what dsh's own retry loop does not, and keeping a resend as small as the first try.

/**
 * A compaction's chunks are held back until it has succeeded, since dsh reads only one attempt.
 * @param {any} bridge @param {any} options @param {(record: any) => AsyncIterable<any>} attempt
 */
export async function* withResends(bridge, options, attempt) {
  for (let failed = 1; ; failed++) {
    /** @type {any} */
    const record = {}
    const chunks = []
    for await (const chunk of attempt(record)) chunks.push(chunk)
    const { request, failure } = record
    if (!failure || !(await bridge.link.ask('compactionError', { request, failure, failed }, options.signal))) return yield* chunks
  }
}

/**
 * dsh ends a turn on a model that it does not know before any request, where no retry can see it.
 * This asks the host as for a failed request, for as long as the model is unknown and it says to retry.
 * @param {any} bridge @param {any} agent @param {{ provider: string, model: string }} config @param {AbortSignal} signal
 * @returns {Promise<'known' | 'retry' | 'fail'>}
 */
export async function waitedForModel(bridge, agent, { provider, model }, signal) {
  try {
    await bridge.ctx.llm.resolveModelInfo(provider, model, signal)
    return 'known'
  } catch (/** @type {any} */ error) {
    if (error?.code !== 'UNKNOWN_MODEL') return 'fail'
    const { turn, step } = bridge.stateOf(agent)
    const session = bridge.describe(agent.session.header)
    const request = { id: '', session, provider, model, turn, step, tokens: 0, historyTokens: 0, purpose: 'agent' }
    const failure = { code: error.code, message: error.message }
    return (await bridge.link.ask('requestError', { request, failure, policy: null }, signal)) ? 'retry' : 'fail'
  }
}

/**
 * dsh adds its unsent event log to a request, with every retry so far in it. A resend goes without:
 * the next step then carries those events. Returns the function that undoes this.
 * @param {any} extensions @param {(sessionId: string) => boolean} isResending
 */
export function keepLogOutOfResends(extensions, isResending) {
  const { prepare } = Object.getPrototypeOf(extensions)
  extensions.prepare = function (/** @type {any} */ request, /** @type {any[]} */ ...rest) {
    return prepare.call(this, isResending(request.sessionId) ? { ...request, sessionId: undefined } : request, ...rest)
  }
  return () => void delete extensions.prepare
}
