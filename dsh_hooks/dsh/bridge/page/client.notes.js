// Shows the host's notes in the chat. They are stored as finished commands: the English is the
// command's result, and the Chinese its `args`.
window.__ModuleLoader__.load({
  id: 'dsh-hooks',
  chunk: 'client.notes.js',
  async factory(require) {
    const { createElement: h } = require('react')
    const { useTitled } = await require.async('./client.task.js')

    /**
     * dsh folds a command in among its turn's tool calls, under a heading such as "Analysis
     * completed", and has no option against that. So its builder is wrapped, for our notes alone.
     */
    function keepOutOfFolds(definitions) {
      let commands, build
      function wrap() {
        if (commands || !(commands = definitions.entries().find(({ kind }) => kind === 'command'))) return
        build = commands.buildViewNode
        commands.buildViewNode = (context) => {
          const node = build(context)
          return node?.data.commandId?.startsWith('dsh-hooks-') ? { ...node, groupTree: 'turn' } : node
        }
        definitions.refresh()
      }
      const unsubscribe = definitions.subscribe(wrap)
      wrap()
      return () => {
        unsubscribe()
        if (commands) commands.buildViewNode = build
      }
    }

    function Note(props) {
      const { outcome, args } = props.node
      const en = outcome?.text ?? ''
      const text = useTitled(props, props.localize({ en, zh: args ?? en }))
      return h('p', { className: 'dsh-hooks-note' }, h('strong', null, 'dsh-hooks'), ' ', text)
    }

    return { Note, keepOutOfFolds }
  },
})
