// @ts-check
// Edits that are not saved yet. They are kept here because dsh unmounts a Settings section whenever
// it leaves the view, and only in memory because they may hold secrets.
/** @typedef {Record<string, unknown>} Drafts By the key of a setting. */
window.__ModuleLoader__.load({
  id: 'dsh-hooks',
  chunk: 'client.drafts.js',
  factory(load) {
    const { useSyncExternalStore } = load('react')
    /** @type {Set<() => void>} */
    const listeners = new Set()
    /** @type {Record<string, Drafts>} */
    let byPlugin = {}

    /** @param {() => void} listener */
    function subscribe(listener) {
      listeners.add(listener)
      return () => void listeners.delete(listener)
    }

    /**
     * @param {string} plugin
     * @param {(drafts: Drafts) => Drafts} change
     */
    function changeDrafts(plugin, change) {
      byPlugin = { ...byPlugin, [plugin]: change(byPlugin[plugin] ?? {}) }
      for (const listener of listeners) listener()
    }

    return { changeDrafts, useDrafts: () => useSyncExternalStore(subscribe, () => byPlugin) }
  },
})
