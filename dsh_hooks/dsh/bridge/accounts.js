// @ts-check
// Tells the host where a provider's requests really go, and under which key. The key stays here.
import { createHash } from 'node:crypto'

const CREDENTIAL_HEADER = /^(authorization|api-key|x-api-key|x-goog-api-key)$/i

/**
 * dsh finds addresses and keys in several places, and only the request shows which it took.
 * @param {{ address?: string, request?: { headers?: unknown } }} tap
 * @returns {{ origin: string, keyDigest: string } | undefined}
 */
export function accountOf({ address, request }) {
  if (address === undefined || !URL.canParse(address) || !Array.isArray(request?.headers)) return undefined
  const flat = request.headers.map(String)
  const values = flat.filter((_, at) => at % 2 === 1 && CREDENTIAL_HEADER.test(flat[at - 1]))
  const keys = new Set(values.map((value) => value.replace(/^bearer +/i, '')))
  const keyDigest = createHash('sha256').update([...keys].sort().join('\n')).digest('hex')
  return { origin: new URL(address).origin, keyDigest }
}
