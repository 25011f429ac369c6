// The list of recent recoveries in Settings, with each migration's handoff document.
window.__ModuleLoader__.load({
  id: 'dsh-hooks',
  chunk: 'client.recoveries.js',
  async factory(require) {
    const { createElement: h, useState } = require('react')
    const { Button, Tag } = require('@deepseek-ai/dsh-client-ui-primitives')
    const { activity, call, explain, feed } = await require.async('./client.api.js')
    const { useListing, useTitled } = await require.async('./client.task.js')
    const TONES = { retry: 'warning', continue: 'warning', migrated: 'success', remedy: 'info', stopped: 'danger', cooldown: 'info' }
    const OUTCOME_TONES = { recovered: 'success', sent: 'success', failed: 'danger', 'cut-off': 'danger', cancelled: 'neutral' }

    const recoveries = feed(() => call('dsh-hooks/recoveries'))

    /** What was done, and how it ended. */
    function headline(t, { kind, outcome, count, sessionId, to, remedy }) {
      if (kind === 'retry') return t(`recovery.retry.${outcome ?? 'open'}`, { retries: t(`retries.${Math.min(count, 2)}`, { count }) })
      if (kind === 'migrated' && to === sessionId) return t('recovery.inPlace')
      if (remedy === 'advice') return t('recovery.advice')
      return t(outcome === 'done' ? `recovery.${kind}` : `recovery.${kind}.${outcome ?? 'open'}`)
    }

    function Entry(props) {
      const { t, openSession, close, entry, bySession } = props
      const { at, kind, outcome, code, cause, file, repeats, sessionId } = entry
      const [handoff, setHandoff] = useState()
      const latest = entry.to ?? sessionId
      const taskAt = bySession[latest]?.taskAt ?? latest
      const [session, task] = [useListing(props, sessionId), useListing(props, taskAt)]
      const detail = useTitled(props, [code, cause].filter(Boolean).join(': '))

      async function toggleHandoff() {
        if (handoff) return setHandoff()
        const reading = call(`migrate-on-429/handoff?${new URLSearchParams({ file })}`)
        setHandoff(await reading.catch((error) => ({ problem: explain(t, error) })))
      }

      async function open() {
        await openSession(taskAt)
        close?.()
      }

      const small = { size: 'sm', variant: 'outline' }
      const time = new Date(at).toLocaleString(t('dateLocale'), { dateStyle: 'medium', timeStyle: 'short' })
      const listed = task.title !== undefined
      return h(
        'li',
        { className: 'dsh-hooks-card' },
        h(
          'header',
          null,
          h(Tag, { tone: OUTCOME_TONES[outcome] ?? TONES[kind] }, headline(t, entry)),
          repeats > 1 && h('p', null, t('repeats', entry)),
          h('time', null, time),
        ),
        h('h4', null, session.title ?? entry.provider ?? sessionId),
        h('p', null, detail),
        (listed || entry.readable) &&
          h(
            'footer',
            null,
            entry.readable && h(Button, { ...small, 'aria-expanded': Boolean(handoff), onClick: toggleHandoff }, t('handoff')),
            listed && h(Button, { ...small, onClick: open }, t(task.archived ? 'unarchiveAndOpen' : 'openTask')),
          ),
        handoff?.problem && h('p', { className: 'dsh-hooks-error', role: 'alert' }, handoff.problem),
        handoff?.text && h('pre', { tabIndex: 0 }, handoff.text),
      )
    }

    function Recoveries(props) {
      const { data, error } = recoveries.use()
      const { recentMigrations = [], bySession = {} } = activity.use().data?.migration ?? {}
      // migrate-on-429 can read its migrations' documents, and has records from before the journal.
      const stored = recentMigrations.map(({ at, from, to, reason, file }) => (
        { id: `${from} ${at}`, at, kind: 'migrated', outcome: 'done', sessionId: from, to, cause: reason, file }
      ))
      const journal = data?.recoveries ?? []
      const same = (one, other) => one.to === other.to && (one.file ?? null) === (other.file ?? null)
      const entries = [...journal, ...stored.filter((record) => !journal.some((entry) => same(entry, record)))]
        .map((entry) => ({ ...entry, readable: Boolean(entry.file) && stored.some((record) => same(entry, record)) }))
        .sort((one, other) => other.at - one.at)
      if (error) return h('p', { className: 'dsh-hooks-error', role: 'alert' }, explain(props.t, error))
      if (entries.length === 0) return data ? h('p', null, props.t('noRecoveries')) : null
      const item = (entry) => h(Entry, { ...props, entry, bySession, key: entry.id })
      return h('ul', null, entries.map(item))
    }

    return { Recoveries }
  },
})
