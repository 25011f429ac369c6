// Reads the raw HTTP response of a model call, which dsh's adapters do not pass on.
import { AsyncLocalStorage } from 'node:async_hooks'
import channels from 'node:diagnostics_channel'
import zlib from 'node:zlib'

const MAX_BODY_BYTES = 64 * 1024
// The end of a compressed stream can only be decoded from its start.
const MAX_COMPRESSED_STREAM_BYTES = 4 * 1024 * 1024
const MAX_DECODED_BYTES = 32 * 1024 * 1024
const KEPT_HEADERS = /^(content-type|date|server|cf-mitigated|x-should-retry)$|retry-after|rate-?limit/
const SECRET_HEADERS = /authorization|key|token|secret|cookie/i
const { Z_SYNC_FLUSH, BROTLI_OPERATION_FLUSH, ZSTD_e_flush } = zlib.constants
// Flushing, rather than finishing, also decodes a body whose end was cut off.
const flushing = (decode, finishFlush) => (body) => decode(body, { finishFlush, maxOutputLength: MAX_DECODED_BYTES })
const DECODERS = new Map([
  ['gzip', flushing(zlib.gunzipSync, Z_SYNC_FLUSH)],
  ['x-gzip', flushing(zlib.gunzipSync, Z_SYNC_FLUSH)],
  ['deflate', flushing(zlib.inflateSync, Z_SYNC_FLUSH)],
  ['br', flushing(zlib.brotliDecompressSync, BROTLI_OPERATION_FLUSH)],
  ['zstd', flushing(zlib.zstdDecompressSync, ZSTD_e_flush)],
])
const current = new AsyncLocalStorage()

function* pairs(flat) {
  for (let at = 0; at + 1 < flat.length; at += 2) {
    yield [String(flat[at]).toLowerCase(), String(flat[at + 1])]
  }
}

/** An address without its credentials, query and fragment, any of which may hold a key. */
function bare(address, base) {
  if (!URL.canParse(address, base)) return undefined
  const { protocol, host, pathname } = new URL(address, base)
  return `${protocol}//${host}${pathname}`
}

/** The last HTTP exchange that was made within `run`. */
export class Tap {
  request
  status
  headers = {}
  /** The system's or undici's reason for a broken exchange, such as ECONNREFUSED. */
  errorCode
  #decode
  #body = Buffer.alloc(0)
  #bytes = 0
  sent = []

  run(work) {
    return current.run(this, work)
  }

  begin(request) {
    this.request = request
    this.sent = []
    this.status = undefined
    this.headers = {}
    this.errorCode = undefined
    this.#decode = undefined
    this.#bytes = 0
  }

  get address() {
    if (this.request === undefined) return undefined
    const { origin, path } = this.request
    // A request to a proxy has the whole address as its path.
    const address = bare(path.startsWith('/') ? `${bare(origin)?.slice(0, -1)}${path}` : path)
    return address && this.scrub(address)
  }

  fail(error) {
    const code = error?.code ?? error?.cause?.code
    // An abort comes from this side, and says nothing of the provider.
    if (typeof code === 'string' && !/^(UND_ERR_ABORT|ABORT_ERR)/.test(code)) this.errorCode ??= code
  }

  head({ statusCode, headers }) {
    this.status = statusCode
    const flat = Array.isArray(headers) ? headers : Object.entries(headers).flat()
    for (const [name, value] of pairs(flat)) {
      if (KEPT_HEADERS.test(name)) this.headers[name] = this.scrub(value)
      if (name === 'location') this.headers[name] = this.scrub(bare(value, this.address) ?? '')
      if (name === 'content-encoding') this.#decode = DECODERS.get(value.trim().toLowerCase())
    }
  }

  /** An error page says why at its start, and a stream at its end. */
  add(chunk) {
    const keepsEnd = this.status < 300 && !this.#decode
    const most = this.status < 300 ? MAX_COMPRESSED_STREAM_BYTES : MAX_BODY_BYTES
    if (!keepsEnd && this.#bytes >= most) return
    if (this.#bytes + chunk.length > this.#body.length) this.#makeRoom(chunk.length, keepsEnd)
    // A copy, because the chunk is a view of memory that belongs to the socket.
    this.#body.set(chunk, this.#bytes)
    this.#bytes += chunk.length
  }

  /** One buffer for all chunks, since a long stream has one for each token. */
  #makeRoom(needed, keepsEnd) {
    const kept = this.#body.subarray(keepsEnd ? Math.max(this.#bytes - MAX_BODY_BYTES, 0) : 0, this.#bytes)
    if (kept.length + needed > this.#body.length / 2) this.#body = Buffer.allocUnsafe(4 * (kept.length + needed))
    this.#bytes = kept.copy(this.#body)
  }

  /** The output reservation on the wire. pi-ai fills one in that dsh does not know of. */
  maxTokens() {
    const body = this.sent.map((chunk) => Buffer.from(chunk).toString('latin1')).join('')
    return Number(/[{,]"max_(?:completion_|output_)?tokens":(\d+)/.exec(body)?.[1]) || undefined
  }

  abort(reason) {
    this.request?.abort?.(reason)
  }

  /** Removes the credentials that this request carried. */
  scrub(text) {
    const sent = this.request?.headers
    for (const [name, value] of pairs(Array.isArray(sent) ? sent : [])) {
      const secret = value.replace(/^(bearer|basic) +/i, '')
      if (!SECRET_HEADERS.test(name) || secret.length < 8) continue
      // Some JSON encoders escape the slash.
      for (const form of [secret, secret.replaceAll('/', '\\/')]) text = text.replaceAll(form, '[redacted]')
    }
    return text
  }

  #decoded() {
    const body = this.#body.subarray(0, this.#bytes)
    try {
      return this.#decode?.(body) ?? body
    } catch {
      return Buffer.alloc(0)
    }
  }

  /** The last events of a stream, unmasked: only for reading a stop reason from. */
  ending() {
    return this.#decoded().subarray(-MAX_BODY_BYTES).toString('latin1')
  }

  response() {
    if (this.status === undefined) return null
    const text = this.scrub(this.#decoded().toString())
    const kept = this.status < 300 ? text.slice(-MAX_BODY_BYTES) : text.slice(0, MAX_BODY_BYTES)
    return { status: this.status, headers: this.headers, body: kept.toWellFormed() }
  }
}

/** Shows `listener` each chunk that undici hands to this method of one request. */
function observe(request, method, listener) {
  const original = request[method]
  request[method] = (chunk) => {
    listener(chunk)
    return original.call(request, chunk)
  }
}

/** Starts listening, and returns the function that stops it. */
export function listen() {
  const taps = new WeakMap()
  const tapOf = (request) => (taps.get(request)?.request === request ? taps.get(request) : undefined)
  const sent = (request, chunk) => tapOf(request)?.sent.push(chunk)
  const received = (request, chunk) => tapOf(request)?.add(chunk)
  const hasBodyMethods = (request) => typeof request.onData === 'function'
  const subscriptions = new Map()
  const subscribe = (name, listener) => {
    if (subscriptions.has(name)) return
    subscriptions.set(name, listener)
    channels.subscribe(name, listener)
  }
  subscribe('undici:request:create', ({ request }) => {
    const tap = current.getStore()
    if (tap === undefined || request.method !== 'POST') return
    taps.set(request, tap)
    tap.begin(request)
    // Node 22's undici publishes no bodies. Up to undici 7 they all pass through these methods.
    if (hasBodyMethods(request)) {
      observe(request, 'onBodySent', (chunk) => sent(request, chunk))
      observe(request, 'onData', (chunk) => tap.request === request && tap.add(chunk))
      return
    }
    // Only now, since a subscriber makes undici build a message for each chunk.
    subscribe('undici:request:bodyChunkSent', ({ request, chunk }) => hasBodyMethods(request) || sent(request, chunk))
    subscribe('undici:request:bodyChunkReceived', ({ request, chunk }) => hasBodyMethods(request) || received(request, chunk))
  })
  subscribe('undici:request:headers', ({ request, response }) => tapOf(request)?.head(response))
  subscribe('undici:request:error', ({ request, error }) => tapOf(request)?.fail(error))
  return () => subscriptions.forEach((listener, name) => channels.unsubscribe(name, listener))
}
