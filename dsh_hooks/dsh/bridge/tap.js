// Reads the raw HTTP response of a model call, which dsh's adapters do not pass on.
import { AsyncLocalStorage } from 'node:async_hooks'
import channels from 'node:diagnostics_channel'
import zlib from 'node:zlib'

const MAX_BODY_BYTES = 64 * 1024
const MAX_DECODED_BYTES = 4 * 1024 * 1024
const KEPT_HEADERS = /^(content-type|date|server|cf-mitigated)$|retry-after|rate-?limit/
const SECRET_HEADERS = /authorization|key|token|secret|cookie/i
const DECODERS = {
  gzip: zlib.gunzipSync,
  'x-gzip': zlib.gunzipSync,
  deflate: zlib.inflateSync,
  br: zlib.brotliDecompressSync,
  zstd: zlib.zstdDecompressSync,
}
const current = new AsyncLocalStorage()

function* pairs(flat) {
  for (let at = 0; at + 1 < flat.length; at += 2) {
    yield [String(flat[at]).toLowerCase(), String(flat[at + 1])]
  }
}

/** The last HTTP exchange that was made within `run`. */
export class Tap {
  request
  status
  headers = {}
  #encoding
  #chunks = []
  #bytes = 0

  run(work) {
    return current.run(this, work)
  }

  begin(request) {
    this.request = request
    this.status = undefined
    this.headers = {}
    this.#encoding = undefined
    this.#chunks = []
    this.#bytes = 0
  }

  head({ statusCode, headers }) {
    this.status = statusCode
    const flat = Array.isArray(headers) ? headers : Object.entries(headers).flat()
    for (const [name, value] of pairs(flat)) {
      if (KEPT_HEADERS.test(name)) this.headers[name] = value
      if (name === 'content-encoding') this.#encoding = value.trim().toLowerCase()
    }
  }

  /** An error page says why at its start, and a stream at its end. */
  add(chunk) {
    const keepsEnd = this.status < 300 && !(this.#encoding in DECODERS)
    if (!keepsEnd && this.#bytes >= MAX_BODY_BYTES) return
    this.#chunks.push(chunk)
    this.#bytes += chunk.length
    while (keepsEnd && this.#bytes - this.#chunks[0].length >= MAX_BODY_BYTES) {
      this.#bytes -= this.#chunks.shift().length
    }
  }

  abort(reason) {
    this.request?.abort?.(reason)
  }

  /** Removes the credentials that this request carried. */
  scrub(text) {
    const sent = this.request?.headers
    for (const [name, value] of pairs(Array.isArray(sent) ? sent : [])) {
      const secret = value.replace(/^(bearer|basic) +/i, '')
      if (SECRET_HEADERS.test(name) && secret.length >= 8) text = text.replaceAll(secret, '[redacted]')
    }
    return text
  }

  response() {
    if (this.status === undefined) return null
    let body = Buffer.concat(this.#chunks)
    try {
      // Flushing, rather than finishing, also decodes a body whose end was cut off.
      const { Z_SYNC_FLUSH, BROTLI_OPERATION_FLUSH, ZSTD_e_flush } = zlib.constants
      const finishFlush = { br: BROTLI_OPERATION_FLUSH, zstd: ZSTD_e_flush }[this.#encoding] ?? Z_SYNC_FLUSH
      body = DECODERS[this.#encoding]?.(body, { finishFlush, maxOutputLength: MAX_DECODED_BYTES }) ?? body
    } catch {
      body = Buffer.alloc(0)
    }
    const text = this.scrub(body.toString())
    const kept = this.status < 300 ? text.slice(-MAX_BODY_BYTES) : text.slice(0, MAX_BODY_BYTES)
    return { status: this.status, headers: this.headers, body: kept.toWellFormed() }
  }
}

/** Starts listening, and returns the function that stops it. */
export function listen() {
  const taps = new WeakMap()
  const tapOf = (request) => (taps.get(request)?.request === request ? taps.get(request) : undefined)
  const listeners = Object.entries({
    'undici:request:create': ({ request }) => {
      const tap = current.getStore()
      if (tap === undefined || request.method !== 'POST') return
      taps.set(request, tap)
      tap.begin(request)
    },
    'undici:request:headers': ({ request, response }) => tapOf(request)?.head(response),
    'undici:request:bodyChunkReceived': ({ request, chunk }) => tapOf(request)?.add(chunk),
  })
  for (const [name, listener] of listeners) channels.subscribe(name, listener)
  return () => listeners.forEach(([name, listener]) => channels.unsubscribe(name, listener))
}
