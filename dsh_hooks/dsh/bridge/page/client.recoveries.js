// The list of recent recoveries in Settings, with each migration's handoff document.
window.__ModuleLoader__.load({
  id: 'dsh-hooks',
  chunk: 'client.recoveries.js',
  async factory(require) {
    const { createElement: h, useState } = require('react')
    const { Button, Tag } = require('@deepseek-ai/dsh-client-ui-primitives')
    const { activity, call, explain, feed } = await require.async('./client.api.js')
    const TONES = { retry: 'warning', continue: 'warning', migrated: 'success', stopped: 'danger', cooldown: 'info' }

    const recoveries = feed(() => call('dsh-hooks/recoveries'))

    function Entry({ t, useSessions, openSession, close, entry }) {
      const { at, kind, code, cause, file } = entry
      const [handoff, setHandoff] = useState()
      const session = useSessions(({ byId }) => byId[entry.to ?? entry.sessionId])

      async function toggleHandoff() {
        if (handoff) return setHandoff()
        const reading = call(`migrate-on-429/handoff?${new URLSearchParams({ file })}`)
        setHandoff(await reading.catch((error) => ({ problem: explain(t, error) })))
      }

      function open() {
        openSession(session.id)
        close?.()
      }

      const small = { size: 'sm', variant: 'outline' }
      const time = new Date(at).toLocaleString(t('dateLocale'), { dateStyle: 'medium', timeStyle: 'short' })
      return h(
        'li',
        { className: 'dsh-hooks-card' },
        h(
          'header',
          null,
          h(Tag, { tone: TONES[kind] }, t(`recovery.${kind}`, entry)),
          h('span', { className: 'dsh-hooks-cause' }, session?.displayTitle ?? entry.provider ?? entry.sessionId),
          h('time', null, time),
        ),
        h('p', null, [code, cause].filter(Boolean).join(': ')),
        (session || entry.readable) &&
          h(
            'footer',
            null,
            entry.readable && h(Button, { ...small, 'aria-expanded': Boolean(handoff), onClick: toggleHandoff }, t('handoff')),
            session && h(Button, { ...small, onClick: open }, t('openSession')),
          ),
        handoff?.problem && h('p', { className: 'dsh-hooks-error', role: 'alert' }, handoff.problem),
        handoff?.text && h('pre', { tabIndex: 0 }, handoff.text),
      )
    }

    function Recoveries(props) {
      const { data, error } = recoveries.use()
      // migrate-on-429 remembers its migrations across restarts, and can read their documents.
      const stored = activity.use().data?.migration?.recentMigrations ?? []
      const entries = [
        ...stored.map(({ at, from, to, reason, file }) => ({ at, kind: 'migrated', sessionId: from, to, cause: reason, file, readable: Boolean(file) })),
        ...(data?.recoveries ?? []).filter((entry) => !stored.some(({ to, file }) => to === entry.to && file === entry.file)),
      ].sort((one, other) => other.at - one.at)
      if (error) return h('p', { className: 'dsh-hooks-error', role: 'alert' }, explain(props.t, error))
      if (entries.length === 0) return data ? h('p', null, props.t('noRecoveries')) : null
      const item = (entry) => h(Entry, { ...props, entry, key: [entry.kind, entry.at, entry.sessionId].join() })
      return h('ul', null, entries.map(item))
    }

    return { Recoveries }
  },
})
