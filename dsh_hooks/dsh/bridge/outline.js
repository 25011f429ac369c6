// What a session's log comes to so far. It reads each event only once.
export class Outline {
  #read = 0
  #latest = new Map()
  #inbox = { 'next-step': [], 'next-turn': [] }

  catchUp(events) {
    for (; this.#read < events.length; this.#read++) {
      const event = events[this.#read]
      this.#latest.set(event.type, event)
      if (event.type !== 'agent/inbox/spliced') continue
      const { target, start, removedCount = 0, inserted } = event.data
      this.#inbox[target].splice(start, removedCount, ...inserted)
    }
    return this
  }

  latest(type) {
    return this.#latest.get(type)?.data
  }

  get queued() {
    return Object.values(this.#inbox).flat()
  }

  /** The model and options that the user chose, without what dsh or a plugin filled in. */
  choice(agent, override) {
    const [picked, sent] = [this.#latest.get('model/selection'), this.#latest.get('request/header')]
    if (picked && (sent === undefined || picked.seq > sent.seq)) return picked.data
    if (override) return override.config
    if (sent === undefined) return agent?.options.model ? agent.options : null
    const { config, adapterDefaults = {} } = sent.data.header
    return Object.fromEntries(Object.entries(config).filter(([key]) => adapterDefaults[key] !== true))
  }
}
