// @ts-check
// Lets a stream's tokens go past a generator that only cares about the chunks between them.
//
// Resuming an async generator for each token costs about a twentieth of all that dsh spends on it.

/** Yield one to pass on the results of `source` for as long as `passes`. The yield gives the next. */
export class Bypass {
  /**
   * @param {AsyncIterator<any>} source
   * @param {(chunk: any) => boolean} passes
   */
  constructor(source, passes) {
    this.source = source
    this.passes = passes
  }
}

/**
 * The generator's chunks, with each `Bypass` that it yields carried out.
 * @param {AsyncGenerator<any, any, any>} generator
 * @returns {AsyncIterableIterator<any>}
 */
export function withBypass(generator) {
  /** @type {Bypass | undefined} */
  let bypass

  /** @type {(result: IteratorResult<any>) => IteratorResult<any> | Promise<IteratorResult<any>>} */
  function fromGenerator(result) {
    bypass = result.value instanceof Bypass ? result.value : undefined
    return bypass ? next() : result
  }

  /** @param {IteratorResult<any>} result */
  const fromSource = (result) => (!result.done && bypass?.passes(result.value) ? result : generator.next(result).then(fromGenerator))

  /** @param {unknown} error */
  const failed = (error) => generator.throw(error).then(fromGenerator)

  /** @returns {Promise<IteratorResult<any>>} */
  const next = () => (bypass ? bypass.source.next().then(fromSource, failed) : generator.next().then(fromGenerator))

  const iterator = { next, return: () => generator.return(undefined), [Symbol.asyncIterator]: () => iterator }
  return iterator
}
