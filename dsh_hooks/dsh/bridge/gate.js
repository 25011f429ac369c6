// @ts-check
// Holds a model call back at the last moment, so that the host can decide while dsh stores the session.
//
// dsh writes its log to disk in a listener of `llm/stream`. The gate is a listener behind that one.

export class Gate {
  /** @type {WeakMap<object, Promise<boolean>>} By a call's options. */
  #verdicts = new WeakMap()
  /** The providers whose calls have come this far. Another plugin might serve one by itself. */
  #reached = new Set()
  #listening = false
  #ctx

  /** @param {any} ctx */
  constructor(ctx) {
    this.#ctx = ctx
  }

  /**
   * Keeps the call from its adapter until `maySend` is known, and ends it with no chunk if that is false.
   * Says whether that is certain. If it is not, wait before you pass the call on.
   * @param {{ provider: string }} options
   * @param {Promise<boolean>} maySend
   */
  holds(options, maySend) {
    // No sooner, since listeners are asked in the order in which they came.
    if (!this.#listening) this.#ctx.on('llm/stream', this.#listener)
    this.#listening = true
    this.#verdicts.set(options, maySend)
    return this.#reached.has(options.provider)
  }

  /** @type {(options: { provider: string }, next: () => AsyncIterable<any>) => AsyncIterable<any>} */
  #listener = (options, next) => {
    const maySend = this.#verdicts.get(options)
    if (maySend === undefined) return next()
    this.#reached.add(options.provider)
    /** @type {AsyncIterator<any> | undefined} */
    let source
    /** @type {IteratorResult<any>} */
    const end = { done: true, value: undefined }
    /** @param {boolean} may */
    const open = (may) => (may ? (source = next()[Symbol.asyncIterator]()).next() : end)
    // No generator, which each token would have to pass through.
    const iterator = {
      next: () => (source ? source.next() : maySend.then(open)),
      return: async () => (await source?.return?.()) ?? end,
      [Symbol.asyncIterator]: () => iterator,
    }
    return iterator
  }
}
