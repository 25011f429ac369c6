// The Migrate button, which stands both beside the composer and in Settings.
window.__ModuleLoader__.load({
  id: 'dsh-hooks',
  chunk: 'client.migrate.js',
  async factory(require) {
    const { createElement: h, Fragment, useState } = require('react')
    const { Button, Toast } = require('@deepseek-ai/dsh-client-ui-primitives')
    const { activity, call, explain } = await require.async('./client.api.js')
    const TOAST_MS = 8000

    /** Gives a function that posts to migrate-on-429, and the element that shows a refusal. */
    function useMigrationRoute(t) {
      const [problem, setProblem] = useState()
      async function post(route, body = {}) {
        setProblem()
        try {
          return await call(`migrate-on-429/${route}`, body)
        } catch (error) {
          setProblem(t(`failed.${route}`, { cause: explain(t, error) }))
        } finally {
          activity.refresh()
        }
      }
      return [post, problem && h(Toast, { text: problem, holdMs: TOAST_MS, onDone: () => setProblem() })]
    }

    function MigrateButton({ t, sessionId, disabled, onMigrated, ...button }) {
      const [post, toast] = useMigrationRoute(t)
      const [asked, setAsked] = useState(false)
      async function migrate() {
        setAsked(true)
        const posting = post('migrate-now', { sessionId })
        activity.refresh()
        if (await posting) onMigrated?.()
        setAsked(false)
      }
      return h(Fragment, null, h(Button, { size: 'sm', disabled: disabled || asked, onClick: migrate, ...button }), toast)
    }

    return { MigrateButton, useMigrationRoute }
  },
})
