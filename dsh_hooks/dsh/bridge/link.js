// The Python host as a child process: JSON lines both ways, a watchdog, and restarts.
import { spawn } from 'node:child_process'
import { EventEmitter, once } from 'node:events'

const PING_INTERVAL_MS = 1000
const FIRST_RESTART_MS = 250
const LONGEST_RESTART_MS = 60_000
const STABLE_AFTER_MS = 60_000
const LONGEST_DELAY_MS = 100
const SHUTDOWN_MS = 2000
const WRONG_COMMAND_LINE = 2

export class HostDown extends Error {}

export const say = (text) => process.stderr.write(`dsh-hooks: ${text}\n`)

/** Emits `up`, `down` and each notification's method. `commands` answer the host's calls. */
export class Link extends EventEmitter {
  up = false
  closed = false
  /** Settles once the first start has succeeded or failed. */
  firstStart
  #child
  #calls = new Map()
  #served = new Map()
  #watched = new WeakSet()
  #nextId = 1
  #failures = 0
  #silentPings = 0
  #restart
  #hasRun = false
  #unsent = ''
  #flushTimer = setTimeout(() => this.#flush(), LONGEST_DELAY_MS).unref()

  constructor({ command, env, greeting, commands, hangTimeoutMs }) {
    super()
    this.setMaxListeners(0) // Every session may be waiting for a restart.
    Object.assign(this, { command, env, greeting, commands, hangTimeoutMs })
  }

  start() {
    if (this.command) this.firstStart = this.#spawn()
  }

  async #spawn() {
    const [program, ...args] = this.command
    const startedAt = Date.now()
    let child
    try {
      // Its own process group: Ctrl-C is for dsh, and the host ends when its stdin does.
      const detached = process.platform !== 'win32'
      // On Windows a launcher stands between us and Python, so its parent is not dsh.
      const env = { ...this.env, DSH_HOOKS_HARNESS_PID: String(process.pid) }
      child = spawn(program, args, { stdio: ['pipe', 'pipe', 'inherit'], env, detached, windowsHide: true })
    } catch (error) {
      return this.#lost(error.message, startedAt)
    }
    this.#child = child
    this.#silentPings = 0
    const watchdog = setInterval(() => {
      // Ticks are counted, not time, so that a sleeping laptop does not look like a hang.
      if (++this.#silentPings * PING_INTERVAL_MS > this.hangTimeoutMs) end('it stopped answering')
      else this.#write({ method: 'ping' })
    }, PING_INTERVAL_MS).unref()
    const end = (why) => {
      clearInterval(watchdog)
      if (this.#child !== child) return
      this.#child = undefined
      child.kill('SIGKILL')
      this.#lost(why, startedAt)
    }
    child.on('error', (error) => end(error.message))
    child.on('exit', (code, signal) => {
      if (code === WRONG_COMMAND_LINE && !this.#hasRun && !this.closed) {
        this.closed = true // The host has said why, and would say so again at each restart.
        say(`${program} cannot serve this plugin; dsh carries on by its own rules`)
      }
      end(signal ? `it got ${signal}` : `it exited with ${code}`)
    })
    child.stdin.on('error', () => {})
    let partial = ''
    child.stdout.setEncoding('utf8').on('data', (text) => {
      const lines = text.split('\n')
      lines[0] = partial + lines[0]
      partial = lines.pop()
      for (const line of lines) if (this.#child === child) this.#receive(line)
    })
    try {
      await this.#request('hello', this.greeting())
    } catch (error) {
      return end(error.message)
    }
    this.up = this.#hasRun = true
    this.emit('up')
  }

  #lost(why, startedAt) {
    this.up = false
    for (const call of this.#calls.values()) call.reject(new HostDown(why))
    for (const served of this.#served.values()) served.abort()
    this.#calls.clear()
    this.#served.clear()
    this.#unsent = ''
    this.emit('down')
    if (this.closed) return
    if (Date.now() - startedAt > STABLE_AFTER_MS) this.#failures = 0
    if (this.#failures === 0) {
      say(`the Python host is not running (${why}); dsh carries on by its own rules until it is back`)
    }
    const delay = Math.min(FIRST_RESTART_MS * 2 ** this.#failures++, LONGEST_RESTART_MS)
    this.#restart = setTimeout(() => this.#spawn(), delay).unref()
  }

  #write(message) {
    this.#unsent += `${JSON.stringify(message)}\n`
    this.#flush()
  }

  #flush() {
    if (this.#unsent) this.#child?.stdin.write(this.#unsent)
    this.#unsent = ''
  }

  #receive(line) {
    let message
    try {
      message = JSON.parse(line)
    } catch {
      return // Python's start-up files can print before the host takes over stdout.
    }
    this.#silentPings = 0
    const { id, method, params, result, error } = message ?? {}
    if (method === undefined) {
      const call = this.#calls.get(id)
      this.#calls.delete(id)
      if (error) call?.reject(new Error(error.message))
      else call?.resolve(result)
    } else if (method === '$cancel') this.#served.get(params.id)?.abort()
    else if (id === undefined) this.emit(method, params)
    else this.#serve(id, method, params)
  }

  async #serve(id, method, params) {
    const child = this.#child
    const control = new AbortController()
    this.#served.set(id, control)
    let reply
    try {
      reply = { id, result: (await this.commands[method](params, control.signal)) ?? null }
    } catch (error) {
      reply = { id, error: { message: String(error?.message ?? error), code: error?.code } }
    }
    if (this.#child !== child) return
    this.#served.delete(id)
    this.#write(reply)
  }

  #request(method, params, signal) {
    signal?.throwIfAborted()
    const id = this.#nextId++
    const call = Promise.withResolvers()
    call.signal = signal
    this.#calls.set(id, call)
    if (signal !== undefined && !this.#watched.has(signal)) this.#cancelWith(signal)
    this.#write({ id, method, params })
    return call.promise
  }

  /** One listener serves all the calls of a turn. */
  #cancelWith(signal) {
    this.#watched.add(signal)
    const cancel = () => {
      for (const [id, call] of this.#calls) {
        if (call.signal !== signal) continue
        this.#calls.delete(id)
        this.#write({ method: '$cancel', params: { id } })
        call.reject(signal.reason)
      }
    }
    signal.addEventListener('abort', cancel, { once: true })
  }

  async call(method, params, signal) {
    if (!this.up) throw new HostDown('the Python host is not running')
    return this.#request(method, params, signal)
  }

  /** Like `call`, but gives `undefined` when the host cannot answer, so that dsh can carry on. */
  async ask(method, params, signal) {
    try {
      return await this.call(method, params, signal)
    } catch (error) {
      if (!(error instanceof HostDown) && !signal?.aborted) say(`${method} failed: ${error.message}`)
    }
  }

  /** Says whether a host that has run before is up again within the time. */
  async comesBack(ms, signal) {
    if (this.up || this.closed || !this.#hasRun) return this.up
    const signals = [AbortSignal.timeout(ms), ...(signal ? [signal] : [])]
    return once(this, 'up', { signal: AbortSignal.any(signals) }).then(() => true, () => false)
  }

  notify(method, params) {
    this.#write({ method, params })
  }

  /**
   * Like `notify`, but goes with the next message if that comes soon: to wake the host costs more than its work.
   * It does not wait while a call is open in either direction, since that may be waiting for this news.
   */
  notifySoon(method, params) {
    if (this.#calls.size > 0 || this.#served.size > 0 || !this.up) return this.notify(method, params)
    if (!this.#unsent) this.#flushTimer.refresh()
    this.#unsent += `${JSON.stringify({ method, params })}\n`
  }

  async close() {
    this.#flush()
    this.closed = true
    clearTimeout(this.#restart)
    const child = this.#child
    if (child === undefined) return
    const killer = setTimeout(() => child.kill('SIGKILL'), SHUTDOWN_MS)
    const gone = new Promise((resolve) => this.once('down', resolve))
    child.stdin.end()
    await gone
    clearTimeout(killer)
  }
}
