// Lets the host change the system prompt and the request's model and options.
import { isDeepStrictEqual } from 'node:util'
import { waitedForModel } from './resends.js'

const withoutNulls = (object) => Object.fromEntries(Object.entries(object).filter(([, value]) => value != null))
const routeOf = ({ provider, model, reasoningEffort, maxTokens }) =>
  withoutNulls({ provider, model, reasoningEffort, maxTokens })

export function forwardTransforms(bridge) {
  const { ctx, link } = bridge

  /** The host's word on the last request holds for the next step of its turn, with the same plugins. */
  const spared = (state) => state.attempt?.sparedUnder === bridge.wanted
  ctx.on('session/event', (session, { type }) => {
    if (type === 'turn/start') delete bridge.stateOf({ session }).attempt?.sparedUnder
  })

  async function assemble(_assembly, { agent, signal }, next) {
    await link.firstStart
    const assembly = await next()
    if (agent === undefined || spared(bridge.stateOf(agent)) || !bridge.wanted.has('system_prompt_assemble')) return assembly
    const session = bridge.describe(agent.session.header)
    const sections = assembly.sections.map(({ name, text }) => ({ name, text }))
    const prompt = { sections, variables: withoutNulls(assembly.variables) }
    const changed = await link.ask('assemble', { session, prompt }, signal)
    if (!changed) return assembly
    const own = new Map(assembly.sections.map((section) => [section.name, section]))
    return {
      ...assembly,
      // A plugin's section stays text: dsh would fail the turn on a {{name}} that it does not know.
      sections: changed.sections.map((each) => ({ ...(own.get(each.name) ?? { interpolate: false }), ...each })),
      variables: { ...assembly.variables, ...changed.variables },
    }
  }

  // The models that dsh is known to have, so that a healthy step does not look them up again.
  const known = new Set()
  ctx.on('llm/adapters-updated', () => known.clear())
  async function modelIsMissing(agent, config, signal) {
    const route = `${config.provider}/${config.model}`
    if (known.has(route)) return false
    const verdict = await waitedForModel(bridge, agent, config, signal)
    if (verdict === 'known') known.add(route)
    return verdict === 'retry'
  }

  async function request({ agent, turn, step, signal }, next) {
    const state = bridge.stateOf(agent)
    const wanted = !spared(state) && bridge.wanted.has('agent_request')
    state.resending = state.turn === turn && state.step === step
    if (!state.resending) state.retryChains.clear()
    Object.assign(state, { turn, step, attempt: undefined })
    const { provider, model, reasoningEffort, maxTokens, ...others } = await next()
    let config = routeOf({ provider, model, reasoningEffort, maxTokens })
    // dsh proposes the last request's values again. Undo our change, so that it lasts one attempt.
    if (state.override && isDeepStrictEqual(config, state.override.changed)) config = state.override.config
    do {
      state.override = undefined
      if (provider && model && wanted) {
        const session = bridge.describe(agent.session.header)
        const changed = await link.ask('request', { session, config }, signal)
        if (changed) state.override = { config, changed: routeOf(changed) }
      }
    } while (await modelIsMissing(agent, state.override?.changed ?? config, signal))
    return { ...others, ...(state.override?.changed ?? config) }
  }

  ctx.on('system-prompt/assemble', assemble, { prepend: true })
  ctx.on('agent/request', request, { prepend: true })
}
