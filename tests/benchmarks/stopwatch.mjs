// Loads the real bridge, and adds up the time that each model request spends in it and in the host.
import { writeFileSync } from 'node:fs'
import { pathToFileURL } from 'node:url'

export const inject = ['agents', 'sessions', 'llm']

export async function apply(ctx, { bridge, report, ...config }) {
  const perRequest = []
  let spent = 0
  const timed = (sign, work) => {
    const began = performance.now()
    const stop = () => (spent += sign * (performance.now() - began))
    const result = work()
    return result instanceof Promise ? result.finally(stop) : (stop(), result)
  }
  const timedStream = (sign, open) => {
    const iterator = timed(sign, open)[Symbol.asyncIterator]()
    const next = () => timed(sign, () => iterator.next())
    return { [Symbol.asyncIterator]: () => ({ next, return: () => iterator.return() }) }
  }
  const on = (event, listener, options) => {
    const time = event === 'llm/stream' ? timedStream : timed
    const withoutDsh = (each) => (typeof each === 'function' ? () => time(-1, each) : each)
    return ctx.on(event, (...given) => time(1, () => listener(...given.map(withoutDsh))), options)
  }
  ctx.on('session/event', (_, { type }) => {
    if (type === 'step/end') {
      perRequest.push(spent)
      spent = 0
    }
    if (type === 'turn/end') writeFileSync(report, JSON.stringify(perRequest))
  })
  const watched = new Proxy(ctx, { get: (target, key) => (key === 'on' ? on : target[key]) })
  await (await import(pathToFileURL(bridge))).apply(watched, config)
}
