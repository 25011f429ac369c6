// The entry of the controls in dsh's page. A throw here would take down the whole page, so all the
// work is in the files beside it, which are loaded inside a `try`.
// Browsers cache those files by this one's modification time: touch it after editing any of them.
window.__ModuleLoader__.load({
  id: 'dsh-hooks',
  factory: (require) => ({
    apply(root) {
      root.inject(['slots', 'locale', 'uiConversation', 'uiWorkspace'], async (ctx) => {
        try {
          const { mount } = await require.async('./client.mount.js')
          mount(ctx)
        } catch (error) {
          console.error('dsh-hooks: the controls could not be loaded', error)
        }
      })
    },
  }),
})
