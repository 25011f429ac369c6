// On a message "Grow by N events", fills the session's log with finished steps before it is answered.
export const inject = ['agents']

export function apply(ctx) {
  ctx.on('agent/turn-stopping', ({ agent: { session }, turn }) => {
    const asked = session.snapshotEvents().find(({ type }) => type === 'user/message').data
    const events = Number(/Grow by (\d+)/.exec(asked.content[0].text)?.[1] ?? 0)
    if (!asked.id.startsWith('user-') || turn > 1) return
    const source = { kind: 'model', provider: 'deepseek-official', model: 'deepseek-v4-flash' }
    for (let step = 2; step < 2 + events / 5; step++) {
      const id = `call-${step}`
      const call = { name: 'read', arguments: JSON.stringify({ file_path: `src/module_${step}.py` }) }
      const said = [{ type: 'text', text: `Step ${step}: ${'reading on. '.repeat(20)}` }, { type: 'tool-call', id, ...call }]
      const answer = { id: `a-${step}`, role: 'assistant', source, content: said }
      const content = [{ type: 'text', text: 'a line of code\n'.repeat(40) }]
      const result = { id: `r-${step}`, role: 'tool', toolCallId: id, source: { kind: 'tool', callId: id }, content }
      session.append('step/start', { turn, step })
      session.append('assistant/message', { turn, step, message: answer, stream: [] }, { surfaceOp: 'append' })
      session.append('tool/call', { turn, step, callId: id, ...call })
      session.append('tool/result', { turn, step, message: result }, { surfaceOp: 'append' })
      session.append('step/end', { turn, step })
    }
  })
}
