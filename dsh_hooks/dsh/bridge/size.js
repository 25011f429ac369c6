// A request's size in tokens. dsh's own meter copies the whole history on every call.
const BYTES_PER_TOKEN = 4
// dsh puts these into any new session too, so a handoff does not shed them.
const INJECTED = new Set(['runtime-context', 'agent-instructions', 'skill-catalog'])
const bytesOf = new WeakMap()

/** dsh freezes messages and tool lists, so each is measured once. */
function measured(owner, content) {
  let bytes = bytesOf.get(owner)
  if (bytes === undefined) bytesOf.set(owner, (bytes = Buffer.byteLength(JSON.stringify(content))))
  return bytes
}

export function estimate({ messages, tools, system }, session) {
  // dsh copies the tools for each step, while the list in its log lasts until they change.
  const listed = tools && (session.requestHeader()?.tools ?? tools)
  let fixed = (listed ? measured(listed, listed) : 0) + (system?.length ?? 0)
  let history = 0
  for (const message of messages) {
    const bytes = measured(message, message.content)
    const injected = message.role === 'system' || INJECTED.has(message.source?.kind)
    if (injected) fixed += bytes
    else history += bytes
  }
  const tokens = (bytes) => Math.ceil(bytes / BYTES_PER_TOKEN)
  return { tokens: tokens(fixed + history), historyTokens: tokens(history) }
}
