// @ts-check
// Tells the host where a provider's requests really go, and under which key. The key stays here.
import { createHash } from 'node:crypto'

const CREDENTIAL_HEADER = /^(authorization|api-key|x-api-key|x-goog-api-key)$/i

/**
 * dsh finds addresses and keys in several places, and only the request shows which it took.
 * Gives the function to call with each request's tap. The host is told only of a change.
 * @param {any} link
 * @returns {(provider: string, tap: { address?: string, request?: { origin?: unknown, path?: string, headers?: unknown } }) => void}
 */
export function forwardAccounts(link) {
  /** @type {Map<string, string>} By provider. */
  const told = new Map()
  link.on('up', () => told.clear())

  return (provider, tap) => {
    const { origin, path, headers } = tap.request ?? {}
    if (!Array.isArray(headers)) return
    const values = []
    for (let at = 0; at < headers.length; at += 2) {
      if (CREDENTIAL_HEADER.test(headers[at])) values.push(String(headers[at + 1]))
    }
    const used = `${origin} ${path} ${values}`
    if (told.get(provider) === used) return
    told.set(provider, used)
    const { address } = tap
    if (address === undefined || !URL.canParse(address)) return
    const keys = new Set(values.map((value) => value.replace(/^bearer +/i, '')))
    const keyDigest = createHash('sha256').update([...keys].sort().join('\n')).digest('hex')
    link.notify('account', { provider, origin: new URL(address).origin, keyDigest })
  }
}
