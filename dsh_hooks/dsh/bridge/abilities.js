// @ts-check
// Finds out what this dsh can do, so that a command which it cannot carry out is refused before it
// has changed anything.

/**
 * What each ability needs, as a service, or `agent` or `session`, and a member of it.
 * @type {Record<string, { commands: string[], needs: string[] }>}
 */
export const ABILITIES = {
  'trim old results': {
    commands: ['shownResults', 'rewriteResults'],
    needs: ['session.append', 'session.surface'],
  },
  'hand off in place': {
    commands: ['replaceHistory'],
    needs: ['session.append', 'session.surface'],
  },
  'hand off to a new session': {
    commands: ['suspend', 'createSuccessor', 'handOver'],
    needs: ['agent.cancel', 'agent.inbox', 'agent.runMaintenance', 'agents.create', 'agents.resume', 'sessions.flush'],
  },
  'probe and experiment': {
    commands: ['complete', 'experiment'],
    needs: ['llm.stream'],
  },
  'send a message': {
    commands: ['send'],
    needs: ['agent.followup'],
  },
}

/**
 * @typedef {(params: any, signal: AbortSignal) => unknown} Command
 * @typedef {{ ctx: any, service(name: string): Promise<any> }} Bridge
 */

/**
 * @param {string} ability
 * @param {string} missing
 */
const unsupported = (ability, missing) =>
  Object.assign(new Error(JSON.stringify({ ability, missing })), { code: 'UNSUPPORTED' })

/**
 * @param {Bridge} bridge
 * @param {string} need
 * @param {any} agent A session that is not loaded has none, and nothing can be said of it yet.
 */
async function has(bridge, need, agent) {
  const [owner, member] = need.split('.')
  if (owner === 'agent') return agent === undefined || agent[member] !== undefined
  if (owner === 'session') return agent === undefined || agent.session[member] !== undefined
  return (await bridge.service(owner))?.[member] !== undefined
}

/**
 * Makes each command fail with the code UNSUPPORTED where dsh lacks what it needs.
 * @param {Bridge} bridge
 * @param {Record<string, Command>} commands
 */
export function checkAbilities(bridge, commands) {
  for (const [name, command] of Object.entries(commands)) {
    const [ability, { needs }] = Object.entries(ABILITIES).find(([, each]) => each.commands.includes(name)) ?? [name, { needs: [] }]
    commands[name] = async (params, signal) => {
      for (const need of needs) {
        if (!(await has(bridge, need, bridge.ctx.agents.get(params?.sessionId)))) throw unsupported(ability, need)
      }
      try {
        return await command(params, signal)
      } catch (error) {
        // A later dsh may drop a method that the table does not name.
        const missing = error instanceof TypeError && /^(.+) is not a function/.exec(error.message)?.[1]
        throw missing ? unsupported(ability, missing) : error
      }
    }
  }
}
