// For a program that launched dsh itself: reports on the SDK's stream when a task is over.
import { HostDown } from './link.js'

const RESTART_PATIENCE_MS = 10_000

const announce = (name, params) =>
  process.stdout.write(`${JSON.stringify({ jsonrpc: '2.0', method: `dsh-hooks.${name}`, params })}\n`)

export function announceProgress(bridge) {
  const { ctx, link } = bridge
  announce('attached', {})
  link.on('handedOver', (ends) => announce('settled', ends))
  link.on('signal', (signal) => announce('signal', signal))

  /** A host that died in a migration finishes it when it is back, so it is given a moment. */
  async function pluginsDone(agent) {
    for (;;) {
      try {
        return await link.call('settle', { sessionId: agent.id })
      } catch (error) {
        if (!(error instanceof HostDown && (await link.comesBack(RESTART_PATIENCE_MS)))) return
      }
    }
  }

  ctx.on('agent/status', async ({ agent, status }) => {
    if (status !== 'idle' || agent.session.header.origin === 'subagent') return
    const { turn } = bridge.stateOf(agent)
    await pluginsDone(agent)
    while (agent.status === 'idle' && (await ctx.get('subagents')?.waitForChildren(agent)));
    const state = bridge.stateOf(agent)
    if (agent.status !== 'idle' || state.turn !== turn) return
    announce('settled', { sessionId: agent.id, successorId: state.successorId ?? null })
  })
}
