// Shows the host's notes in the chat. They are stored as finished commands, and dsh folds a command
// that belongs to a turn in among that turn's tool calls, where nobody would look for it.
window.__ModuleLoader__.load({
  id: 'dsh-hooks',
  chunk: 'client.notes.js',
  factory(require) {
    const { createElement: h } = require('react')
    const KIND = 'dsh-hooks-note'

    const isNote = ({ type, data }) => type === 'command/done' && String(data.commandId).startsWith('dsh-hooks-')

    const noteDefinition = {
      kind: KIND,
      target: 'chat',
      match: (event) => (isNote(event) ? { id: event.data.commandId, role: 'start' } : null),
      start: (_context, { event }) => ({ seq: event.seq, outcome: { text: event.data.text } }),
      update: ({ state }) => state,
      buildViewNode({ key, id, state, start }) {
        const location = start?.location
        if (!state || !location) return null
        // Between turns dsh shows the command itself.
        const visibility = location.turn ? 'visible' : 'hidden'
        return { key, id, kind: KIND, target: 'chat', anchorSeq: state.seq, location, visibility, groupTree: 'turn', data: state }
      },
    }

    const note = ({ outcome }) => h('p', { className: 'dsh-hooks-note' }, h('strong', null, 'dsh-hooks'), ' ', outcome?.text)

    return { noteDefinition, TurnNote: ({ node }) => note(node.data), CommandNote: ({ node }) => note(node) }
  },
})
