// Describes live and stored sessions for the host.
import { turnEndToHost } from './events.js'
import { Logs } from './logs.js'
import { textOf, transcriptCommands } from './transcript.js'

export function historyCommands(bridge) {
  const { ctx } = bridge
  bridge.logs = new Logs(bridge)

  function tiesOf(agent) {
    const working = ({ owner, status }) => owner === agent.id && (status === 'running' || status === 'stopping')
    const ties = {
      'sub-agents': bridge.workingSubagents(agent.id).length > 0,
      jobs: ctx.get('jobs')?.list(agent.id).some(working),
      goal: ctx.get('goals')?.get(agent)?.phase === 'active',
    }
    return Object.keys(ties).filter((name) => ties[name])
  }

  return {
    ...transcriptCommands(bridge),

    async inspect({ sessionId }) {
      const { header, outline } = await bridge.logs.of(sessionId)
      const agent = ctx.agents.get(sessionId)
      const end = outline.latest('turn/end')
      return {
        session: bridge.describe(header),
        config: outline.choice(agent, agent && bridge.stateOf(agent).override),
        cwd: outline.latest('working-directory/change')?.cwd ?? header.cwd,
        preset: outline.latest('agent-preset/selected')?.agentPreset ?? header.agentPreset,
        permissions: outline.latest('sandbox/mode')?.mode,
        created: header.createdAt / 1000,
        live: agent !== undefined,
        running: agent?.status === 'running',
        ties: agent ? tiesOf(agent) : [],
        turn: outline.latest('turn/start')?.turn ?? 0,
        lastEnd: end ? turnEndToHost(end) : null,
        queued: outline.queued.map(({ id, source, content }) => ({
          id,
          source: source.kind,
          blocks: content.map(({ type }) => type),
          text: textOf(ctx, content),
        })),
      }
    },
  }
}
