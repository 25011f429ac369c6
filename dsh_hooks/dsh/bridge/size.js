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

/** For each session, the messages of its last request, and the sums of their sizes up to each. */
const counted = new WeakMap()

/** A request mostly begins as the last one did, so only what follows that is added up. */
function sums(messages, session) {
  if (!counted.has(session)) counted.set(session, { seen: [], fixed: [0], history: [0] })
  const { seen, fixed, history } = counted.get(session)
  let at = 0
  while (at < messages.length && messages[at] === seen[at]) at++
  for (; at < messages.length; at++) {
    const message = (seen[at] = messages[at])
    const bytes = measured(message, message.content)
    const injected = message.role === 'system' || INJECTED.has(message.source?.kind)
    fixed[at + 1] = fixed[at] + (injected ? bytes : 0)
    history[at + 1] = history[at] + (injected ? 0 : bytes)
  }
  seen.length = at
  return { fixed: fixed[at], history: history[at] }
}

export function estimate({ messages, tools, system }, session) {
  // dsh copies the tools for each step, while the list in its log lasts until they change.
  const listed = tools && (session.requestHeader()?.tools ?? tools)
  const { fixed, history } = sums(messages, session)
  const all = (listed ? measured(listed, listed) : 0) + (system?.length ?? 0) + fixed + history
  return { tokens: Math.ceil(all / BYTES_PER_TOKEN), historyTokens: Math.ceil(history / BYTES_PER_TOKEN) }
}
