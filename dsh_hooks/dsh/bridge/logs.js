// @ts-check
// The one way to a session's log. dsh no longer lends out a live session's events, so they are
// noted as they happen, and what came before is read from dsh's storage once.
import { Outline } from './outline.js'

/**
 * @typedef {{ type: string, seq: number, data: any, surfaceOp?: unknown, sourceEventSeqs?: number[] }} LogEvent
 * @typedef {{ header: any, events: readonly LogEvent[], inheritedEventCount: number, outline: Outline }} Log
 * @typedef {{ missed: number, events: LogEvent[], outline: Outline, filling?: Promise<void> }} Followed
 */

export class Logs {
  #bridge
  /** @type {WeakMap<object, Followed>} */
  #followed = new WeakMap()

  /** @param {any} bridge */
  constructor(bridge) {
    this.#bridge = bridge
    bridge.ctx.on('session/event', (/** @type {any} */ session, /** @type {LogEvent} */ event) => {
      const { missed, events } = this.#follow(session, event.seq)
      events[event.seq - missed] = event
    })
  }

  /**
   * @param {object} session
   * @param {number} missed How many events it has so far.
   */
  #follow(session, missed) {
    if (!this.#followed.has(session)) this.#followed.set(session, { missed, events: [], outline: new Outline() })
    return /** @type {Followed} */ (this.#followed.get(session))
  }

  /**
   * The log of a live or stored session. An event's index is its `seq`.
   * @param {string} sessionId
   * @returns {Promise<Log>}
   */
  async of(sessionId) {
    const session = this.#bridge.ctx.sessions.get(sessionId)
    if (session === undefined) {
      const stored = await this.#read(sessionId)
      return { ...stored, outline: new Outline().catchUp(stored.events) }
    }
    const followed = this.#follow(session, session.seq)
    if (followed.missed > 0) {
      followed.filling ??= this.#fill(session, followed).finally(() => (followed.filling = undefined))
      await followed.filling
    }
    const { events, outline } = followed
    const { header, inheritedEventCount = header.seedLength ?? 0 } = session
    return { header, events, inheritedEventCount, outline: outline.catchUp(events) }
  }

  /**
   * @param {any} session
   * @param {Followed} followed
   */
  async #fill(session, followed) {
    const { ctx } = this.#bridge
    if (ctx.get('sessionQuery') === undefined) await ctx.sessions.flush(session)
    const { events } = await this.#read(session.id)
    followed.events = events.slice(0, followed.missed).concat(followed.events)
    followed.missed = 0
  }

  /**
   * @param {string} sessionId
   * @returns {Promise<Omit<Log, 'outline'>>}
   */
  async #read(sessionId) {
    const { ctx } = this.#bridge
    const query = await this.#bridge.service('sessionQuery')
    try {
      if (query === undefined) return await readFromStorage(ctx.get('sessionPersistence'), sessionId)
      if (query.observeSession === undefined) {
        const { session: header, events } = await query.readSession(sessionId)
        return { header, events, inheritedEventCount: header.seedLength ?? 0 }
      }
      const observation = await query.observeSession(sessionId, { projectionMode: 'none' })
      const { header, events, inheritedEventCount } = observation
      observation[Symbol.dispose]()
      return { header, events, inheritedEventCount }
    } catch (error) {
      const { code, name } = /** @type {any} */ (error)
      throw /NOT_?FOUND/i.test(`${code} ${name}`) ? this.#bridge.unknown(sessionId) : error
    }
  }
}

/**
 * The profile sdk-minimal has no query service.
 * @param {any} storage
 * @param {string} sessionId
 */
async function readFromStorage(storage, sessionId) {
  const handle = await storage.open(sessionId, 'read')
  try {
    const { events } = await handle.read(0)
    return { header: handle.header, events, inheritedEventCount: handle.inheritedEventCount }
  } finally {
    await handle.close()
  }
}
