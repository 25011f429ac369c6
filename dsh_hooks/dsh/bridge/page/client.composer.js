// Beside the composer: the badge, the quick switch and Migrate. Above it: what the session waits for.
window.__ModuleLoader__.load({
  id: 'dsh-hooks',
  chunk: 'client.composer.js',
  async factory(require) {
    const { createElement: h, useEffect, useRef } = require('react')
    const { Button, StateDot, Switch, Tooltip } = require('@deepseek-ai/dsh-client-ui-primitives')
    const { activity, isHostDown, useSecondsUntil, watch } = await require.async('./client.api.js')
    const { MigrateButton, useAction } = await require.async('./client.actions.js')

    function duration(t, seconds) {
      const minutes = Math.floor(seconds / 60)
      if (minutes >= 60) return t('hoursMinutes', { hours: Math.floor(minutes / 60), minutes: minutes % 60 })
      return minutes >= 2 ? t('minutesSeconds', { minutes, seconds: seconds % 60 }) : t('seconds', { seconds })
    }

    /** A session's part of the migration state, and a way to its successor once the page knows that. */
    function useMigration({ sessionId, useSessions, openSession }) {
      const { data, error } = activity.use()
      const own = data?.migration?.bySession[sessionId] ?? {}
      const successor = own.migratedTo === sessionId ? undefined : own.migratedTo
      const listed = useSessions(({ byId }) => Boolean(byId[successor]))
      return { data, error, own, successor, follow: listed ? () => openSession(successor) : undefined }
    }

    const hinted = (label, child) => h(Tooltip, { label, side: 'top', portal: true, maxWidth: 280 }, child)

    function Badge({ tone, sign, text, hint, onClick }) {
      const look = { className: 'dsh-hooks-badge', 'data-tone': tone, 'aria-label': hint }
      if (onClick) return hinted(hint, h('button', { ...look, type: 'button', onClick }, text))
      const drawn = sign && h('span', { className: 'dsh-hooks-sign', 'data-sign': sign }, sign)
      return hinted(hint, h('span', { ...look, role: 'img', tabIndex: 0 }, drawn, text))
    }

    function Controls(props) {
      const { t, sessionId } = props
      const { data, error, own, successor, follow } = useMigration(props)
      const provider = props.useProjection('modelSelection')?.next?.provider
      const usable = props.useSession(({ blank, subagent }) => !blank && !subagent)
      const cooldown = useSecondsUntil(data?.cooldowns[provider], data?.clockOffset)
      const [toggle, toast] = useAction(t, 'migrate-on-429/toggle-quick', 'failed.switch')
      const migration = data?.migration
      if (migration?.buttonHidden) return null

      function badge() {
        if (isHostDown(error)) return { tone: 'danger', text: '!', hint: t('hostDown') }
        if (own.migrating) return { tone: 'warning', sign: '⏳', hint: t('migrating') }
        if (successor) return { tone: 'danger', text: '⇄', hint: t('badge.migrated'), onClick: follow }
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
      const quick = { checked: migration?.quickOn, label: t('quick'), onChange: () => toggle() }
      const disabled = !usable || own.migrating || Boolean(successor)
      const migrate = { t, key: sessionId, sessionId, disabled, title: t('migrate.hint') }
      return h(
        'div',
        { className: 'dsh-hooks-controls', role: 'group', 'aria-label': t('title') },
        h(Badge, shown),
        migration?.enabled && h(Switch, { ...quick, title: t('quick') }),
        migration?.enabled && h(MigrateButton, migrate, t('migrate')),
        toast,
      )
    }

    /** Goes to the successor of a session that migrates while on view, unless the user is writing. */
    function useFollowing({ sessionId, useInput }, { data, successor, follow }) {
      const writing = useInput(({ draft, attachmentIds }) => draft !== '' || attachmentIds.length > 0)
      const watched = useRef()
      useEffect(() => {
        if (watched.current !== sessionId) watched.current = undefined
        if (!data?.migration?.bySession[sessionId]) return
        if (!successor) watched.current = sessionId
        else if (follow && watched.current) {
          watched.current = undefined
          if (!writing) follow()
        }
      })
    }

    function Bar({ state, headline, time, detail, children }) {
      return h(
        'div',
        { className: 'dsh-hooks-notice' },
        h(StateDot, { state }),
        // The countdown stands outside the status, so that a screen reader does not read each second.
        h('strong', { role: 'status' }, headline),
        time && h('strong', { role: 'timer' }, time),
        h('span', { className: 'dsh-hooks-cause', title: detail }, detail),
        children,
      )
    }

    function Notice(props) {
      const { t, sessionId } = props
      const migration = useMigration(props)
      const { data, own, successor, follow } = migration
      const wait = data?.waits[sessionId]
      const seconds = useSecondsUntil(wait?.until, data?.clockOffset)
      const running = props.useSession((session) => session.running)
      const [stop, toast] = useAction(t, 'dsh-hooks/stop', 'failed.cancel')
      useFollowing(props, migration)
      // A turn that has just ended should not leave its wait on show until the next poll.
      useEffect(() => watch(sessionId), [sessionId, running])

      if (own.migrating) return h(Bar, { state: 'ongoing', headline: t('migrating') })
      if (wait) {
        const time = seconds > 0 && t(`wait.${wait.kind}.in`, { time: duration(t, seconds) })
        const detail = [wait.code, wait.cause].filter(Boolean).join(': ')
        // Between turns dsh has no Stop button of its own.
        const cancel = !running && h(Button, { size: 'sm', variant: 'outline', onClick: () => stop({ sessionId }) }, t('cancel'))
        return h(Bar, { state: 'warning', headline: t(`wait.${wait.kind}`, wait), time, detail }, cancel, toast)
      }
      if (!successor) return null
      const open = follow && h(Button, { size: 'sm', variant: 'outline', onClick: follow }, t('openSuccessor'))
      return h(Bar, { state: 'done', headline: t('migrated') }, open)
    }

    return { Controls, Notice }
  },
})
