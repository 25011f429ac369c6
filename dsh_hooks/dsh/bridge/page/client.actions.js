// Actions on a session, and the Migrate button that stands beside the composer and in Settings.
window.__ModuleLoader__.load({
  id: 'dsh-hooks',
  chunk: 'client.actions.js',
  async factory(require) {
    const { createElement: h, Fragment, useState } = require('react')
    const { Button, Modal, Toast } = require('@deepseek-ai/dsh-client-ui-primitives')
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
          await activity.refresh()
        }
      }
      return [post, problem && h(Toast, { text: problem, holdMs: TOAST_MS, onDone: () => setProblem() })]
    }

    function Confirm({ t, open, title, question, yes, onAnswer }) {
      return h(Modal, {
        open,
        onClose: () => onAnswer(false),
        title,
        closeLabel: t('close'),
        description: question,
        footer: [
          h(Button, { key: 'no', variant: 'outline', onClick: () => onAnswer(false) }, t('cancel')),
          h(Button, { key: 'yes', variant: 'primary', onClick: () => onAnswer(true) }, yes),
        ],
      })
    }

    /** The words that say why a session cannot be migrated, if it cannot. */
    function obstacle(migration, session) {
      const { migrating, migratedTo } = migration?.bySession[session?.id] ?? {}
      if (!migration) return 'hostDown'
      if (!migration.enabled) return 'obstacle.off'
      if (!session || session.blank) return 'obstacle.noTask'
      if (migrating) return 'migrating'
      if (migratedTo) return 'obstacle.migrated'
    }

    function MigrateButton({ t, session, disabled, onMigrated, ...button }) {
      const mode = activity.use().data?.migration?.handoffMode
      const [post, toast] = useAction(t, 'migrate-on-429/migrate-now', 'failed.migrate')
      const [stage, setStage] = useState()
      async function onAnswer(yes) {
        setStage(yes && 'sent')
        if (yes && (await post({ sessionId: session.id }))) onMigrated?.()
        setStage()
      }
      const question = t('migrate.question', { title: session?.displayTitle, where: t(`migrate.${mode ?? 'auto'}`) })
      return h(
        Fragment,
        null,
        h(Button, { size: 'sm', disabled: disabled || stage === 'sent', onClick: () => setStage('asking'), ...button }),
        h(Confirm, { t, open: stage === 'asking', title: t('migrate.title'), question, yes: t('migrate.yes'), onAnswer }),
        toast,
      )
    }

    return { Confirm, MigrateButton, obstacle, useAction }
  },
})
