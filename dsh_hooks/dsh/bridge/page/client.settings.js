// Our page in dsh's Settings: a card for each plugin, built from what the host says of its settings.
window.__ModuleLoader__.load({
  id: 'dsh-hooks',
  chunk: 'client.settings.js',
  async factory(require) {
    const { createElement: h, useState } = require('react')
    const { Button, Modal, SegmentedControl } = require('@deepseek-ai/dsh-client-ui-primitives')
    const parts = ['api', 'fields', 'actions', 'recoveries'].map((part) => require.async(`./client.${part}.js`))
    const [{ activity, call, explain, feed }, { FieldRow, draftOf, valueOf }, { MigrateButton }, { Recoveries }] =
      await Promise.all(parts)

    // Polled, so that a change from the command line or an editor shows.
    const settings = feed(() => call('dsh-hooks/settings'))

    const alert = (text) => h('p', { key: text, className: 'dsh-hooks-error', role: 'alert' }, text)

    function Card({ t, localize, plugin, children }) {
      const [drafts, setDrafts] = useState({})
      const [outcome, setOutcome] = useState({})
      const [confirming, setConfirming] = useState(false)
      const edited = plugin.fields.filter((field) => field.key in drafts && drafts[field.key] !== draftOf(field))

      async function send(route, body, done) {
        setOutcome({ busy: true })
        try {
          await call(`dsh-hooks/settings/${route}`, { plugin: plugin.name, ...body })
          await Promise.all([settings.refresh(), activity.refresh()])
          // What was typed while the request was under way stays.
          setDrafts((now) => Object.fromEntries(Object.entries(now).filter(([key, draft]) => draft !== drafts[key])))
          setOutcome({ done })
        } catch (error) {
          const inline = plugin.fields.some(({ key }) => error.fields?.[key])
          setOutcome({ fields: error.fields, failure: inline ? t('notSaved') : explain(t, error) })
        }
      }

      function save(event) {
        event.preventDefault()
        if (edited.length === 0 || outcome.busy) return
        const values = Object.fromEntries(edited.map((field) => [field.key, valueOf(field, drafts[field.key])]))
        send('save', { values }, 'saved')
      }

      function restore() {
        setConfirming(false)
        send('reset', {}, 'restored')
      }

      function row(field) {
        const { key } = field
        function onEdit(draft) {
          setDrafts((now) => ({ ...now, [key]: draft }))
          setOutcome(({ busy, fields }) => ({ busy, fields: { ...fields, [key]: undefined } }))
        }
        return h(FieldRow, { key, t, localize, field, draft: drafts[key], problem: outcome.fields?.[key], onEdit })
      }

      const status = outcome.failure ?? (edited.length > 0 ? t('unsaved') : outcome.done && t(outcome.done))
      const tone = outcome.failure ? 'dsh-hooks-error' : edited.length === 0 ? 'dsh-hooks-success' : undefined
      const cancel = () => setConfirming(false)
      return h(
        'form',
        { className: 'dsh-hooks-card', 'aria-label': plugin.name, noValidate: true, onSubmit: save },
        h('h3', null, plugin.name),
        plugin.problems.map(alert),
        plugin.fields.map(row),
        children,
        h(
          'footer',
          { 'data-edited': edited.length > 0 },
          h('p', { role: 'status', className: tone }, status),
          h(Button, { size: 'sm', variant: 'outline', onClick: () => setConfirming(true) }, t('restore')),
          h(Button, { size: 'sm', variant: 'primary', type: 'submit', disabled: edited.length === 0 }, t('save')),
        ),
        h(Modal, {
          open: confirming,
          onClose: cancel,
          title: t('restore'),
          closeLabel: t('close'),
          description: t('restore.question', plugin),
          footer: [
            h(Button, { key: 'no', variant: 'outline', onClick: cancel }, t('cancel')),
            h(Button, { key: 'yes', variant: 'primary', onClick: restore }, t('restore.yes')),
          ],
        }),
      )
    }

    /** Names the session, since Settings covers the chat: the one on view, or else the active one. */
    function MigrateNow({ t, useSessions, close }) {
      const migration = activity.use().data?.migration
      const session = useSessions(({ byId }) => {
        const onView = Object.values(byId).find(({ retainedBy, blank }) => retainedBy?.mainView && !blank)
        return onView ?? byId[migration?.activeSessionId]
      })
      const { migrating, migratedTo } = migration?.bySession[session?.id] ?? {}
      const disabled = !migration?.enabled || !session || migrating || Boolean(migratedTo)
      const help = session ? t(migratedTo ? 'migrateNow.done' : 'migrateNow.help', { title: session.displayTitle }) : t('migrateNow.none')
      return h(
        'div',
        { className: 'dsh-hooks-row' },
        h('div', { className: 'dsh-hooks-text' }, t('migrateNow.label'), h('p', null, help)),
        h(MigrateButton, { t, sessionId: session?.id, disabled, variant: 'outline', onMigrated: close }, t('migrateNow')),
      )
    }

    function Cards(props) {
      const { t, localize } = props
      const { data, error } = settings.use()
      // The cards outlast a restart of the host, and with them what the user has typed.
      const [known, setKnown] = useState(data)
      if (data && data !== known) setKnown(data)
      const card = (plugin) =>
        h(Card, { key: plugin.name, t, localize, plugin }, plugin.name === 'migrate-on-429' && h(MigrateNow, props))
      return [
        error && alert(explain(t, error)),
        Object.entries(known?.refused ?? {}).map(([name, cause]) => alert(t('refused', { name, cause }))),
        known?.plugins.map(card),
      ]
    }

    function SettingsPage(props) {
      const { t } = props
      const [tab, setTab] = useState('settings')
      const options = ['settings', 'recoveries'].map((value) => ({ value, label: t(`tab.${value}`) }))
      const panel = (value, child) =>
        h('div', { id: `dsh-hooks-${value}-panel`, role: 'tabpanel', 'aria-labelledby': `dsh-hooks-${value}`, hidden: tab !== value }, child)
      return h(
        'div',
        { className: 'dsh-hooks-page' },
        h('h2', null, t('title')),
        h('p', null, t('intro')),
        h(SegmentedControl, { id: 'dsh-hooks', label: t('title'), value: tab, options, onChange: setTab }),
        panel('settings', h(Cards, props)),
        panel('recoveries', tab === 'recoveries' && h(Recoveries, props)),
      )
    }

    return { SettingsPage }
  },
})
