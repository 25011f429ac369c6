// Talks to the Python host, and keeps what it last said for the components that show it.
window.__ModuleLoader__.load({
  id: 'dsh-hooks',
  chunk: 'client.api.js',
  factory(require) {
    const { useEffect, useReducer, useSyncExternalStore } = require('react')
    const BUSY_POLL_MS = 1000
    const QUIET_POLL_MS = 2500
    const READ_TIMEOUT_MS = 20_000

    /** GET, or POST where there is a body. A refusal's error has the `status` and the `fields`. */
    async function call(path, body) {
      // The host words causes and refusals in the language of dsh's page, which may not be the browser's.
      const headers = { 'accept-language': document.documentElement.lang }
      const options = body
        ? { method: 'POST', headers: { ...headers, 'content-type': 'application/json' }, body: JSON.stringify(body) }
        : { headers, signal: AbortSignal.timeout(READ_TIMEOUT_MS) }
      // Relative, as dsh's own addresses are: a proxy may serve the page under a prefix.
      const response = await fetch(`api/${path}`, options)
      const answer = await response.json().catch(() => undefined)
      if (response.ok && answer) return answer
      const message = answer?.error ?? answer?.errors?.join('; ') ?? `HTTP ${response.status}`
      throw Object.assign(new Error(message), { status: response.status, answered: Boolean(answer), fields: answer?.fields })
    }

    /** Polls while some component shows the result and the tab is visible. */
    function feed(read, pauseAfter = () => QUIET_POLL_MS) {
      const listeners = new Set()
      let snapshot = {}
      let timer
      let latest = 0

      async function refresh() {
        clearTimeout(timer)
        const mine = ++latest
        if (listeners.size === 0 || document.hidden) return
        const result = await read().then((data) => ({ data }), (error) => ({ error }))
        if (mine !== latest) return
        snapshot = result
        for (const listener of listeners) listener()
        timer = setTimeout(refresh, pauseAfter(result.data))
      }

      function subscribe(listener) {
        if (listeners.add(listener).size === 1) {
          document.addEventListener('visibilitychange', refresh)
          refresh()
        }
        return () => {
          listeners.delete(listener)
          if (listeners.size === 0) document.removeEventListener('visibilitychange', refresh)
        }
      }

      return { refresh, use: () => useSyncExternalStore(subscribe, () => snapshot) }
    }

    let sessionOnView = ''
    const activity = feed(
      async () => {
        const sessionId = sessionOnView
        const query = new URLSearchParams({ sessionId })
        const { now, plugins, waits, cooldowns, interrupted } = await call(`dsh-hooks/activity?${query}`)
        const clockOffset = now - Date.now()
        const migration = plugins.includes('migrate-on-429') ? await call(`migrate-on-429/state?${query}`).catch(() => null) : null
        return { clockOffset, waits, cooldowns, interrupted: { [sessionId]: interrupted }, migration }
      },
      (data) => {
        const migrating = Object.values(data?.migration?.bySession ?? {}).some((session) => session.migrating)
        return migrating || Object.keys(data?.waits ?? {}).length > 0 ? BUSY_POLL_MS : QUIET_POLL_MS
      },
    )

    /** The state leaves out a session that migrated long ago, unless it is named. */
    function watch(sessionId) {
      sessionOnView = sessionId ?? ''
      activity.refresh()
    }

    /** Whole seconds until a time on the host's clock, which may differ from the browser's. */
    function useSecondsUntil(until, clockOffset) {
      const [, tick] = useReducer((count) => count + 1, 0)
      const left = until ? Math.max(until - Date.now() - clockOffset, 0) : 0
      useEffect(() => {
        if (left === 0) return
        const timer = setTimeout(tick, left % 1000 || 1000)
        return () => clearTimeout(timer)
      })
      return Math.ceil(left / 1000)
    }

    /** A host that has never started has announced no routes, so dsh itself answers 404. */
    const isHostDown = (error) => error?.status === 503 || (error?.status === 404 && !error.answered)
    const explain = (t, error) => (isHostDown(error) ? t('hostDown') : error.message)

    return { activity, call, explain, feed, isHostDown, useSecondsUntil, watch }
  },
})
