// Actions on a session, and the Migrate button that stands beside the composer and in Settings.
window.__ModuleLoader__.load({
  id: 'dsh-hooks',
  chunk: 'client.actions.js',
  async factory(require) {
    const { createElement: h, Fragment, useState } = require('react')
    const { Button, Toast } = require('@deepseek-ai/dsh-client-ui-primitives')
    const { activity, call, explain } = await require.async('./client.api.js')
    const TOAST_MS = 8000

    /** Gives a function that posts to the route, and the element that shows a refusal. */
    function useAction(t, route, failureWords) {
      const [problem, setProblem] = useState()
      async function post(body = {}) {
        setProblem()
        try {
          return await call(route, body)
        } catch (error) {
          setProblem(t(failureWords, { cause: explain(t, error) }))
        } finally {
          activity.refresh()
        }
      }
      return [post, problem && h(Toast, { text: problem, holdMs: TOAST_MS, onDone: () => setProblem() })]
    }

    function MigrateButton({ t, sessionId, disabled, onMigrated, ...button }) {
      const [post, toast] = useAction(t, 'migrate-on-429/migrate-now', 'failed.migrate')
      const [asked, setAsked] = useState(false)
      async function migrate() {
        setAsked(true)
        if (await post({ sessionId })) onMigrated?.()
        setAsked(false)
      }
      return h(Fragment, null, h(Button, { size: 'sm', disabled: disabled || asked, onClick: migrate, ...button }), toast)
    }

    return { MigrateButton, useAction }
  },
})
