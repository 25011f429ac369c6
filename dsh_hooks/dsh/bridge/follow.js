// For a program that launched dsh itself: reports on the SDK's stream when a task is over.
import { setTimeout as sleep } from 'node:timers/promises'
import { HostDown } from './link.js'
import { serveTasks } from './tasks.js'

const RESTART_PATIENCE_MS = 10_000
const NEXT_ROUND_PATIENCE_MS = 30_000

const announce = (name, params) =>
  process.stdout.write(`${JSON.stringify({ jsonrpc: '2.0', method: `dsh-hooks.${name}`, params })}\n`)

export function announceProgress(bridge) {
  const { ctx, link } = bridge
  serveTasks(bridge, announce, pluginsDone)
  announce('attached', {})
  // Not before the migration is committed: a quick successor would end the run first.
  link.on('handedOver', (ends) => pluginsDone(ends.sessionId).then(() => announce('settled', ends)))
  link.on('signal', (signal) => announce('signal', signal))

  /** A host that died in a migration finishes it when it is back, so it is given a moment. */
  async function pluginsDone(sessionId) {
    for (;;) {
      try {
        return await link.call('settle', { sessionId })
      } catch (error) {
        if (!(error instanceof HostDown && (await link.comesBack(RESTART_PATIENCE_MS)))) return
      }
    }
  }

  /** dsh starts an open goal's next round a moment after the last, once the log is stored. */
  async function goalAtRest(agent) {
    const deadline = performance.now() + NEXT_ROUND_PATIENCE_MS
    for (;;) {
      const goal = ctx.agents.get(agent.id) && ctx.get('goals')?.get(agent)
      const driven = goal?.phase === 'active' && goal.activation === 'armed'
      if (!driven || agent.status !== 'idle' || performance.now() > deadline) return goal
      await sleep(10)
    }
  }

  ctx.on('agent/status', async ({ agent, status }) => {
    if (status !== 'idle' || agent.session.header.origin === 'subagent') return
    const { turn } = bridge.stateOf(agent)
    await pluginsDone(agent.id)
    while (agent.status === 'idle' && (await ctx.get('subagents')?.waitForChildren(agent)));
    const goal = await goalAtRest(agent)
    const state = bridge.stateOf(agent)
    if (agent.status !== 'idle' || state.turn !== turn) return
    announce('settled', { sessionId: agent.id, successorId: state.successorId ?? null, goal })
  })
}
