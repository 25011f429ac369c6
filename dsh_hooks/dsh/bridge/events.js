// Tells the host what happens to sessions.

export const turnEndToHost = ({ turn, reason }) => ({
  turn,
  kind: reason?.kind ?? 'aborted',
  failure: reason?.error ? { code: reason.error.code, message: reason.error.message, status: reason.error.status } : null,
  byUser: reason?.kind === 'aborted' && !['hook', 'disposed'].includes(reason.reason?.kind),
})

export function forwardEvents(bridge) {
  const { ctx, link } = bridge

  ctx.on('session/event', (session, { type, data }) => {
    if (type === 'turn/start') bridge.tell(session, 'turn-started')
    else if (type === 'user/message') bridge.stateOf({ session }).claimed.delete(data.id)
    else if (type === 'agent/inbox/spliced') {
      const messages = data.inserted.map(({ id, source }) => ({ id, source: source.kind }))
      if (messages.length > 0) link.notify('queued', { session: bridge.describe(session.header), messages })
    } else if (type === 'model/selection') {
      bridge.stateOf({ session }).override = undefined
      bridge.tell(session, 'model-picked')
    } else if (type === 'turn/end') {
      const end = turnEndToHost(data)
      if (end.kind !== 'aborted' || end.byUser) bridge.stateOf({ session }).claimed.clear()
      const refined = bridge.stateOf({ session }).attempt?.failure
      if (end.failure && end.failure.code === refined?.code) end.failure = refined
      link.notify('turnEnd', { session: bridge.describe(session.header), end })
      if (end.byUser) bridge.tell(session, 'stopped')
    }
  })
  ctx.on('agent/inbox/claimed', ({ agent, message }) => bridge.stateOf(agent).claimed.set(message.id, message))
  ctx.on('agent/disposed', ({ agent }) => bridge.tell(agent.session, 'closed'))
}
