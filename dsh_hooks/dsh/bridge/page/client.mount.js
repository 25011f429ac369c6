// Puts our words, styles and components into dsh's page. Each slot has dsh's own error boundary.
window.__ModuleLoader__.load({
  id: 'dsh-hooks',
  chunk: 'client.mount.js',
  async factory(require) {
    const parts = ['words', 'styles', 'composer', 'settings', 'notes', 'task'].map((part) => require.async(`./client.${part}.js`))
    const [words, styles, { Controls, Notice }, { SettingsPage }, notes, { sessionOpener }] = await Promise.all(parts)
    const NAME = 'dsh-hooks'

    function mount(ctx) {
      ctx.effect(() => ctx.locale.register(NAME, words))
      ctx.effect(() => {
        const sheet = Object.assign(document.createElement('style'), { textContent: styles })
        sheet.dataset.plugin = NAME
        document.head.append(sheet)
        return () => sheet.remove()
      })
      const services = {
        openSession: sessionOpener(ctx),
        localize: (text) => ctx.locale.resolveText(text),
      }
      const place = (slot, Component, options) =>
        ctx.slots.inject(slot, () =>
          ctx.slots.register({ name: slot, id: NAME, locale: NAME, inject: () => services, ...options }, Component),
        )
      place('conversation.input.right', Controls, { order: 0 })
      place('conversation.input.dock', Notice, { order: 5 })
      place('settings.section', SettingsPage, { order: 30, label: () => ctx.locale.bind(NAME)('title') })
      place('conversation.chat.commandview', notes.Note, { key: NAME })
      ctx.effect(() => notes.keepOutOfFolds(ctx.uiConversation.events))
    }

    return { mount }
  },
})
