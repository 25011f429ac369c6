// Beside the composer: the badge, the quick switch and Migrate. Above it: what the session waits for.
window.__ModuleLoader__.load({
  id: 'dsh-hooks',
  chunk: 'client.composer.js',
  async factory(require) {
    const { createElement: h, Fragment, useEffect, useRef, useState } = require('react')
    const { Button, StateDot, Switch, Tooltip } = require('@deepseek-ai/dsh-client-ui-primitives')
    const { activity, isHostDown, useSecondsUntil, watch } = await require.async('./client.api.js')
    const { MigrateButton, obstacle, useAction } = await require.async('./client.actions.js')
    const { useFollowing, useListing, useTitled } = await require.async('./client.task.js')

    function duration(t, seconds) {
      const minutes = Math.floor(seconds / 60)
      if (minutes >= 60) return t('hoursMinutes', { hours: Math.floor(minutes / 60), minutes: minutes % 60 })
      return minutes >= 2 ? t('minutesSeconds', { minutes, seconds: seconds % 60 }) : t('seconds', { seconds })
    }

    /** A session's part of the migration state, and a way to where its task is now, once the page knows that. */
    function useMigration(props) {
      const { sessionId, openSession } = props
      const { data, error } = activity.use()
      const own = data?.migration?.bySession[sessionId] ?? {}
      const moved = Boolean(own.taskAt) && own.taskAt !== sessionId
      const task = useListing(props, own.taskAt)
      const follow = moved && task.title !== undefined ? () => openSession(own.taskAt, sessionId) : undefined
      return { data, error, own, moved, task, follow }
    }

    const hinted = (label, child) => h(Tooltip, { label, side: 'top', portal: true, maxWidth: 280 }, child)

    function Badge({ tone, sign, text, hint, onClick }) {
      const look = { className: 'dsh-hooks-badge', 'data-tone': tone, 'aria-label': hint }
      if (onClick) return hinted(hint, h('button', { ...look, type: 'button', onClick }, text))
      const drawn = sign && h('span', { className: 'dsh-hooks-sign', 'data-sign': sign }, sign)
      return hinted(hint, h('span', { ...look, role: 'img', tabIndex: 0 }, drawn, text))
    }

    /** Shows the last click at once, and sends each click's value in turn. */
    function QuickSwitch({ t, saved }) {
      const [post, toast] = useAction(t, 'migrate-on-429/toggle-quick', 'failed.switch')
      const [clicked, setClicked] = useState()
      const sending = useRef(Promise.resolve())
      async function onChange(quickOn) {
        setClicked(quickOn)
        const mine = (sending.current = sending.current.then(() => post({ quickOn })))
        await mine
        if (sending.current === mine) setClicked()
      }
      const toggle = h(Switch, { checked: clicked ?? saved, label: t('quick'), onChange })
      return h('label', { className: 'dsh-hooks-quick', title: t('quick.hint') }, t('quick.short'), toggle, toast)
    }

    function Controls(props) {
      const { t, sessionId } = props
      const { data, error, own, moved, follow } = useMigration(props)
      const provider = props.useProjection('modelSelection')?.next?.provider
      const session = props.useSessions(({ byId }) => byId[sessionId])
      const subagent = props.useSession((state) => Boolean(state.subagent))
      // A cooldown holds up nothing in a session that is not waiting.
      const cooldown = useSecondsUntil(data?.waits[sessionId] && data.cooldowns[provider], data?.clockOffset)
      const migration = data?.migration
      if (migration?.buttonHidden) return null

      function badge() {
        if (isHostDown(error)) return { tone: 'danger', text: '!', hint: t('hostDown') }
        if (own.migrating) return { tone: 'warning', sign: '⏳', hint: t('migrating') }
        if (moved) return { tone: 'danger', text: '⇄', hint: t('badge.migrated'), onClick: follow }
        if (cooldown > 0) {
          const time = t('seconds', { seconds: cooldown })
          return { tone: 'info', sign: '⏸', text: time, hint: t('badge.cooldown', { time }) }
        }
        if (!migration?.enabled) return
        const count = own.turnStreak ?? 0
        const hint = t('badge.streak', { count, threshold: migration.migrateThreshold })
        return { tone: count > 0 ? 'warning' : 'quiet', text: count, hint }
      }

      const shown = badge()
      if (shown === undefined) return null
      const whyNot = subagent ? 'obstacle.subagent' : obstacle(migration, session)
      const migrate = { t, key: sessionId, session, disabled: Boolean(whyNot), variant: 'outline', title: t(whyNot ?? 'migrate.hint') }
      return h(
        'div',
        { className: 'dsh-hooks-controls', role: 'group', 'aria-label': t('title') },
        h(Badge, shown),
        migration?.enabled && h(QuickSwitch, { t, saved: migration.quickOn }),
        migration?.enabled && h(MigrateButton, migrate, t('migrate')),
      )
    }

    function Bar({ state, headline, time, detail, children }) {
      return h(
        'div',
        { className: 'dsh-hooks-notice' },
        h(StateDot, { state }),
        // The countdown stands outside the status, so that a screen reader does not read each second.
        h(
          'div',
          null,
          h('strong', { role: 'status' }, headline),
          time && h('strong', { role: 'timer' }, time),
          detail && h('span', { className: 'dsh-hooks-cause', title: detail }, detail),
        ),
        children,
      )
    }

    function Notice(props) {
      const { t, sessionId } = props
      const { data, own, moved, task, follow } = useMigration(props)
      const [wait, interrupted] = [data?.waits[sessionId], data?.interrupted[sessionId]]
      const seconds = useSecondsUntil(wait?.until, data?.clockOffset)
      const running = props.useSession((session) => session.running)
      const { code, cause } = wait ?? interrupted ?? {}
      const detail = useTitled(props, [code, cause].filter(Boolean).join(': '))
      const [stop, stopToast] = useAction(t, 'dsh-hooks/stop', 'failed.cancel')
      const [resume, resumeToast] = useAction(t, 'dsh-hooks/continue', 'failed.continue')
      useFollowing(sessionId, own.taskAt, task.archived ? undefined : follow)
      // A turn that has just ended should not leave its wait on show until the next poll.
      useEffect(() => watch(sessionId), [sessionId, running])

      const button = (words, onClick, variant = 'outline') => h(Button, { size: 'sm', variant, onClick }, t(words))
      const cancel = (words) => button(words, () => stop({ sessionId }))

      function bar() {
        // Whether the task will move or stay in place is not known until the handoff is written.
        if (own.migrating) return h(Bar, { state: 'ongoing', headline: t('migrating') }, cancel('cancel'))
        if (wait) {
          const time = seconds > 0 && t(`wait.${wait.kind}.in`, { time: duration(t, seconds) })
          // Between turns dsh has no Stop button of its own.
          return h(Bar, { state: 'warning', headline: t(`wait.${wait.kind}`, wait), time, detail }, !running && cancel('cancel'))
        }
        if (moved) {
          const open = follow && button(task.archived ? 'unarchiveAndOpen' : 'openTask', follow)
          return h(Bar, { state: 'done', headline: follow ? t('migrated', task) : t('migrated.unlisted') }, open)
        }
        if (!interrupted || running) return null
        const headline = t('interrupted', interrupted)
        return h(Bar, { state: 'warning', headline, detail }, cancel('dismiss'), button('continue', () => resume({ sessionId }), 'primary'))
      }

      return h(Fragment, null, bar(), stopToast, resumeToast)
    }

    return { Controls, Notice }
  },
})
