// Opens a session's successor and moves the work there, in an order that survives a kill of dsh.

// Together these are a session's permissions, also where they match no preset.
const INHERITED_EVENTS = ['permission/preset', 'sandbox/mode', 'approval/policy', 'plan/mode', 'working-directory/change']

/** As dsh numbers a branch, so that the sidebar tells the sessions apart. */
const numbered = (title) => title.replace(/(?: \((\d{1,3})\))?$/, (_, count = 0) => ` (${Number(count) + 1})`)

async function workspaceOf(ctx, { id, cwd }) {
  const registry = ctx.get('workspaceRegistry')
  const listed = registry?.list().find((workspace) => workspace.sessionIds.includes(id))
  return listed ?? registry?.resolveByPath(cwd).catch(() => undefined)
}

async function openLike(bridge, old, sessionId) {
  const { ctx } = bridge
  const outline = bridge.outlineOf(old.session)
  const { provider, model, reasoningEffort, maxTokens } = outline.choice(old, bridge.stateOf(old).override)
  const agentOptions = JSON.parse(JSON.stringify({ provider, model, reasoningEffort, maxTokens }))
  const agentPreset = outline.latest('agent-preset/selected')?.agentPreset ?? old.session.header.agentPreset
  const setup = async (agentCtx) => void (agentPreset && (await ctx.get('agentPresets').mount(agentCtx, agentPreset)))
  const meta = { cwd: old.session.header.cwd, ...(agentPreset && { agentPreset }) }
  // Owned by the root, so that reloading this plugin does not close the session.
  const { agents } = ctx.root
  const stored = await ctx.get('sessionQuery')?.readSession(sessionId).catch(() => undefined)
  const opened = stored
    ? agents.resume({ resumeSessionId: sessionId, agentOptions, setup })
    : agents.create({ sessionId, agentOptions, meta, setup })
  return (await opened).agent
}

export async function createSuccessor(bridge, old, successorId) {
  const { ctx } = bridge
  const { session } = ctx.agents.get(successorId) ?? (await openLike(bridge, old, successorId))
  for (const type of INHERITED_EVENTS) {
    const data = bridge.outlineOf(old.session).latest(type)
    if (data !== undefined) session.append(type, data)
  }
  // dsh stores each log in batches of its own, up to 200 ms late.
  await Promise.all([ctx.sessions.flush(old.session), ctx.sessions.flush(session)])
  await (await workspaceOf(ctx, old.session.header))?.attachSession(successorId)
}

/** A turn takes its messages from the inbox at once, and logs them only before its request. */
async function loggedOrIdle(ctx, agent, messageId) {
  const logged = Promise.withResolvers()
  const stopListening = ctx.on('session/event', (session, { type, data }) => {
    if (session === agent.session && type === 'user/message' && data.id === messageId) logged.resolve()
  })
  await Promise.race([logged.promise, agent.whenIdle()]).finally(stopListening)
}

function inheritTitle(bridge, old, successor) {
  const title = bridge.outlineOf(old.session).latest('session/title')?.title
  try {
    if (title) bridge.ctx.get('sessionTitle')?.rename(successor.session, numbered(title))
  } catch {
    // The successor then gets a title of its own.
  }
}

/** Needs nothing more from the host, so one that dies finds the handoff delivered or untouched. */
export async function handOver(bridge, old, successor, handoff, drop) {
  const { ctx, link } = bridge
  const passed = new Set(drop)
  function copyQueue(...firstTurns) {
    const [steps, turns] = [old.inbox.nextStep, old.inbox.nextTurn].map((queue) => queue.filter(({ id }) => !passed.has(id)))
    for (const { id } of [...steps, ...turns]) passed.add(id)
    for (const queued of steps) successor.inject(queued)
    for (const queued of [...firstTurns, ...turns]) successor.followup(queued)
    return steps.length + turns.length
  }

  // An attempt that was rolled back may have left its copies.
  for (const { id } of [...old.inbox.nextStep, ...old.inbox.nextTurn]) successor.inbox.remove(id)
  copyQueue(handoff)
  bridge.stateOf(old).successorId = successor.id
  link.emit('handedOver', { sessionId: old.id, successorId: successor.id })
  inheritTitle(bridge, old, successor)

  // Until the successor's copy is on disk, the old queue is the only one that a kill leaves.
  try {
    await loggedOrIdle(ctx, successor, handoff.id)
    do await ctx.sessions.flush(successor.session)
    while (copyQueue() > 0)
  } finally {
    copyQueue()
    old.inbox.clear()
  }
  await ctx.sessions.flush(old.session)
}
