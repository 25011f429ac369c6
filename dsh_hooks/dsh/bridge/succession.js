// Opens a session's successor and moves the work there, in an order that survives a kill of dsh.

// Together these are a session's permissions, also where they match no preset.
const INHERITED_EVENTS = ['permission/preset', 'sandbox/mode', 'approval/policy', 'plan/mode', 'working-directory/change']

const MOVED_MARK = /^⇄ /
const TITLE_BYTES = 80

/** As dsh numbers a branch, so that the sidebar tells the sessions apart. dsh cuts a title's end. */
function numbered(title) {
  const [, name, count = 0] = /^(.*?)(?: \((\d{1,3})\))?$/s.exec(title)
  const number = ` (${Number(count) + 1})`
  const { read } = new TextEncoder().encodeInto(name, new Uint8Array(TITLE_BYTES - number.length))
  return name.slice(0, read).trimEnd() + number
}

/** dsh lets a session edit only the files that it has read, as they were then. */
export function noteObservedFiles(bridge) {
  bridge.ctx.on('fs/observed', (target, observation, actor) => {
    if (actor?.agent) (bridge.stateOf(actor.agent).observed ??= new Map()).set(target.targetKey, [target, observation])
  })
}

async function workspaceOf(ctx, { id, cwd }) {
  const registry = ctx.get('workspaceRegistry')
  const listed = registry?.list().find((workspace) => workspace.sessionIds.includes(id))
  return listed ?? registry?.resolveByPath(cwd).catch(() => undefined)
}

async function openLike(bridge, old, sessionId) {
  const { ctx } = bridge
  const { outline } = await bridge.logs.of(old.id)
  const { provider, model, reasoningEffort, maxTokens } = outline.choice(old, bridge.stateOf(old).override)
  const agentOptions = JSON.parse(JSON.stringify({ provider, model, reasoningEffort, maxTokens }))
  const agentPreset = outline.latest('agent-preset/selected')?.agentPreset ?? old.session.header.agentPreset
  const setup = async (agentCtx) => void (agentPreset && (await ctx.get('agentPresets').mount(agentCtx, agentPreset)))
  const meta = { cwd: old.session.header.cwd, ...(agentPreset && { agentPreset }) }
  // Owned by the root, so that reloading this plugin does not close the session.
  const { agents } = ctx.root
  const stored = await bridge.logs.of(sessionId).catch(() => undefined)
  const opened = stored
    ? agents.resume({ resumeSessionId: sessionId, agentOptions, setup })
    : agents.create({ sessionId, agentOptions, meta, setup })
  const { agent, dispose } = await opened
  bridge.stateOf(agent).dispose = dispose
  return agent
}

export async function createSuccessor(bridge, old, successorId) {
  const { ctx } = bridge
  const agent = ctx.agents.get(successorId) ?? (await openLike(bridge, old, successorId))
  const { session } = agent
  const { outline } = await bridge.logs.of(old.id)
  for (const [target, observation] of bridge.stateOf(old).observed?.values() ?? []) ctx.emit('fs/observed', target, observation, { agent })
  for (const type of INHERITED_EVENTS) {
    const data = outline.latest(type)
    if (data !== undefined) session.append(type, data)
  }
  // dsh stores each log in batches of its own, up to 200 ms late.
  await Promise.all([ctx.sessions.flush(old.session), ctx.sessions.flush(session)])
  await (await workspaceOf(ctx, old.session.header))?.attachSession(successorId)
}

/** A turn takes its messages from the inbox at once, and logs them only before its request. */
async function loggedOrIdle(ctx, agent, messageId, onLogged) {
  const logged = Promise.withResolvers()
  const stopListening = ctx.on('session/event', (session, { type, data }) => {
    if (session === agent.session && type === 'user/message' && data.id === messageId) logged.resolve(onLogged())
  })
  await Promise.race([logged.promise, agent.whenIdle()]).finally(stopListening)
}

/** The successor takes the old session's place in the sidebar: its title, numbered, and its pin. */
async function takePlace({ ctx, logs }, old, successor) {
  const title = (await logs.of(old.id)).outline.latest('session/title')?.title.replace(MOVED_MARK, '')
  if (title) {
    ctx.get('sessionTitle')?.rename(successor.session, numbered(title))
    ctx.get('sessionTitle')?.rename(old.session, `⇄ ${title}`)
  }
  const registry = ctx.get('workspaceRegistry')
  if (registry?.pinnedSessionIds?.includes(old.id)) {
    await registry.pinSession(successor.id)
    await registry.unpinSession(old.id)
  }
}

/**
 * Needs nothing more from the host, so one that dies finds the handoff delivered or untouched.
 * Gives a function that moves whatever reaches the old session after this.
 */
export async function handOver(bridge, old, successor, handoff, drop, stopped) {
  const { ctx, link } = bridge
  const passed = new Set(drop)
  function copyQueue(...first) {
    const [steps, turns] = [old.inbox.nextStep, old.inbox.nextTurn].map((queue) => queue.filter(({ id }) => !passed.has(id)))
    for (const { id } of [...steps, ...turns]) passed.add(id)
    // As a turn of its own, what the user has just written would wait until the task is over.
    const typed = turns.filter(({ source }) => source.kind === 'user')
    const next = [...first, ...steps, ...typed]
    for (const queued of next) successor.send(queued, 'next-step', queued === next.at(-1))
    for (const queued of turns.filter((each) => !typed.includes(each))) successor.followup(queued)
    return steps.length + turns.length
  }
  /** Until the successor's copy is on disk, the old queue is the only one that a kill leaves. */
  async function moveQueue() {
    try {
      do await ctx.sessions.flush(successor.session)
      while (copyQueue() > 0)
    } finally {
      copyQueue()
      old.inbox.clear()
    }
    await ctx.sessions.flush(old.session)
  }

  // An attempt that was rolled back may have left its copies.
  for (const { id } of [...old.inbox.nextStep, ...old.inbox.nextTurn]) successor.inbox.remove(id)
  copyQueue(handoff)
  bridge.stateOf(old).successorId = successor.id
  link.emit('handedOver', { sessionId: old.id, successorId: successor.id })
  const placed = takePlace(bridge, old, successor).catch(() => {})
  // Stopped just here, the successor shows its handoff and has sent no request.
  await loggedOrIdle(ctx, successor, handoff.id, () => stopped && successor.cancel({ kind: 'user' }, { keepInbox: true }))
  await Promise.all([moveQueue(), placed])
  return async () => {
    while (copyQueue() > 0) await moveQueue()
  }
}

/** A stored session is opened for this, and closed again. */
export async function discardQueued({ ctx }, sessionId, ids) {
  const live = ctx.agents.get(sessionId) ?? (await ctx.get('sessionController')?.resolveAgent(sessionId))?.agent
  const { agent, dispose } = live ? { agent: live } : await ctx.root.agents.resume({ resumeSessionId: sessionId })
  try {
    for (const id of ids) agent.inbox.remove(id)
    await ctx.sessions.flush(agent.session)
  } finally {
    await dispose?.()
  }
}
