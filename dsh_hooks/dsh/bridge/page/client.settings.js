// Our page in dsh's Settings: a card for each plugin, built from what the host says of its settings.
window.__ModuleLoader__.load({
  id: 'dsh-hooks',
  chunk: 'client.settings.js',
  async factory(require) {
    const { createElement: h, useEffect, useRef, useState } = require('react')
    const { Button, SegmentedControl } = require('@deepseek-ai/dsh-client-ui-primitives')
    const { activity, call, explain, feed } = await require.async('./client.api.js')
    const parts = ['fields', 'actions', 'recoveries', 'drafts'].map((part) => require.async(`./client.${part}.js`))
    const [{ FieldRow, isEdit, valueOf }, { Confirm, MigrateButton, obstacle }, { Recoveries }, { changeDrafts, useDrafts }] =
      await Promise.all(parts)

    // Polled, so that a change from the command line or an editor shows.
    const settings = feed(() => call('dsh-hooks/settings'))

    const alert = (text) => h('p', { key: text, className: 'dsh-hooks-error', role: 'alert' }, text)

    const editedFields = (plugin, drafts = {}) => plugin.fields.filter((field) => isEdit(field, drafts[field.key]))

    function Card({ t, localize, plugin, children }) {
      const drafts = useDrafts()[plugin.name] ?? {}
      const setDrafts = (change) => changeDrafts(plugin.name, change)
      const [outcome, setOutcome] = useState({})
      const [confirming, setConfirming] = useState(false)
      const edited = editedFields(plugin, drafts)
      const form = useRef()
      useEffect(() => {
        if (outcome.failure) form.current.querySelector('.dsh-hooks-refusal')?.scrollIntoView({ block: 'center' })
      }, [outcome])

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

      function restore(yes) {
        setConfirming(false)
        if (yes) send('reset', {}, 'restored')
      }

      function discard() {
        setDrafts(() => ({}))
        setOutcome({})
      }

      function row(field) {
        const { key } = field
        function onEdit(draft) {
          // An edit that was undone is dropped, or it would hide a later change from elsewhere.
          setDrafts((now) => ({ ...now, [key]: outcome.busy || isEdit(field, draft) ? draft : undefined }))
          setOutcome(({ busy, fields }) => ({ busy, fields: { ...fields, [key]: undefined } }))
        }
        return h(FieldRow, { key, t, localize, field, draft: drafts[key], problem: outcome.fields?.[key], onEdit })
      }

      function status() {
        if (outcome.failure) return [outcome.failure, 'dsh-hooks-error']
        if (edited.length > 0) return [t('unsaved')]
        if (!outcome.done) return []
        return plugin.problems.length > 0 ? [t(`${outcome.done}.problem`), 'dsh-hooks-error'] : [t(outcome.done), 'dsh-hooks-success']
      }

      const [words, tone] = status()
      const outline = (onClick, label) => h(Button, { size: 'sm', variant: 'outline', onClick }, t(label))
      return h(
        'form',
        { ref: form, className: 'dsh-hooks-card', 'aria-label': plugin.name, noValidate: true, onSubmit: save },
        h('h3', null, plugin.name),
        plugin.problems.length > 0 && h('div', { className: 'dsh-hooks-problems' }, plugin.problems.map(alert)),
        plugin.fields.map(row),
        children,
        plugin.fields.length > 0 &&
          h(
            'footer',
            { 'data-edited': edited.length > 0 },
            h('p', { role: 'status', className: tone }, words),
            edited.length > 0 ? outline(discard, 'discard') : outline(() => setConfirming(true), 'restore'),
            h(Button, { size: 'sm', variant: 'primary', type: 'submit', disabled: edited.length === 0 }, t('save')),
          ),
        h(Confirm, { t, open: confirming, title: t('restore'), question: t('restore.question', plugin), yes: t('restore.yes'), onAnswer: restore }),
      )
    }

    /** Names the session, since Settings covers the chat: the one on view, or else the active one. */
    function MigrateNow({ t, useSessions, close }) {
      const migration = activity.use().data?.migration
      const session = useSessions(({ byId }) => {
        const onView = Object.values(byId).find(({ retainedBy, blank }) => retainedBy?.mainView && !blank)
        return onView ?? byId[migration?.activeSessionId]
      })
      const whyNot = obstacle(migration, session)
      const help = t(whyNot ?? 'migrateNow.help', { title: session?.displayTitle })
      return h(
        'div',
        { className: 'dsh-hooks-row' },
        h('div', { className: 'dsh-hooks-text' }, t('migrateNow.label'), h('p', null, help)),
        h(MigrateButton, { t, session, disabled: Boolean(whyNot), variant: 'outline', onMigrated: close }, t('migrateNow')),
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
      const drafts = useDrafts()
      const unsaved = (settings.use().data?.plugins ?? []).filter((plugin) => editedFields(plugin, drafts[plugin.name]).length > 0)
      const names = unsaved.map(({ name }) => name).join(', ')
      const options = ['settings', 'recoveries'].map((value) => ({ value, label: t(`tab.${value}`) }))
      const panel = (value, child) =>
        h('div', { id: `dsh-hooks-${value}-panel`, role: 'tabpanel', 'aria-labelledby': `dsh-hooks-${value}`, hidden: tab !== value }, child)
      return h(
        'div',
        { className: 'dsh-hooks-page' },
        h('h2', null, t('title')),
        names ? h('p', { className: 'dsh-hooks-warning' }, t('unsaved.in', { names })) : h('p', null, t('intro')),
        h(SegmentedControl, { id: 'dsh-hooks', label: t('title'), value: tab, options, onChange: setTab }),
        panel('settings', h(Cards, props)),
        panel('recoveries', tab === 'recoveries' && h(Recoveries, props)),
      )
    }

    return { SettingsPage }
  },
})
