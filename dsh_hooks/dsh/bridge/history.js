// Reads live and stored sessions for the host, and changes nothing.
import { OUR_MESSAGE, turnEndToHost } from './events.js'
import { Logs } from './logs.js'
import { textOf as describeBlocks, transcriptCommands } from './transcript.js'

const PAGE_EVENTS = 2000
const CLIP = 300
// dsh's shells report a failed command in the text of a result that is no error.
const SHELL_FAILURE = /\[(exit code: |Command finished with exit code )-?[1-9]|\[(shell )?killed by signal|\[timed out/
const REPORTS = new Set(['subagent-settled', 'agent-message', 'goal', 'schedule'])

const textOf = (blocks) =>
  blocks
    .filter(({ type }) => type === 'text' || type === 'image' || type === 'file')
    .map((block) => block.text ?? `[${block.type} ${block.attachment?.name ?? 'attached'}]`)
    .join('\n')
    .toWellFormed()

/** Keeps both ends, since a command's verdict comes last. */
function clip(value) {
  const text = typeof value === 'string' ? value : JSON.stringify(value)
  return (text.length > CLIP ? `${text.slice(0, CLIP / 2)} […] ${text.slice(-CLIP / 2)}` : text).toWellFormed()
}

function argumentsOf(json) {
  try {
    return Object.fromEntries(Object.entries(JSON.parse(json)).map(([name, value]) => [name, clip(value)]))
  } catch {
    return {}
  }
}

function messageEntry({ id, source, content }, inherited, first) {
  // A fork inherits its parent's words. Only a handoff that opens the log is their one copy.
  if (inherited && !first && OUR_MESSAGE.test(id)) return
  const own = source.kind === 'user' || source.kind === 'user-question-reply'
  if (own && !inherited) return { kind: OUR_MESSAGE.test(id) ? 'automatic' : 'user', id, text: textOf(content) }
  if (own || REPORTS.has(source.kind)) return { kind: 'report', id, text: textOf(content) }
}

function resultEntry({ message, error }, questions) {
  if (error?.code === 'TOOL_OUTCOME_UNKNOWN') return
  const { toolCallId: id, content, isError } = message
  // What the user answered to a question is the user's own words.
  if (questions.delete(id) && !isError) return [{ kind: 'result', id }, { kind: 'user', id, text: textOf(content) }]
  const aborted = error?.name === 'AbortError' && error.code !== 'ABORTED_BEFORE_DISPATCH'
  const text = clip(content.length === 1 ? (content[0].text ?? '') : textOf(content))
  if (!aborted) return { kind: 'result', id, text, failed: isError === true || SHELL_FAILURE.test(text.slice(-CLIP / 2)) }
}

function entryOf({ type, data, seq }, reader) {
  switch (type) {
    case 'user/message':
      return messageEntry(data, seq < reader.inherited, reader.messages++ === 0)
    case 'assistant/message':
      return { kind: 'assistant', text: textOf(data.message.content) }
    case 'tool/call':
      if (data.name === 'ask_user_question') reader.questions.add(data.callId)
      return { kind: 'call', id: data.callId, text: data.name, arguments: argumentsOf(data.arguments) }
    case 'tool/result':
      return resultEntry(data, reader.questions)
    case 'todo/write':
      return { kind: 'todos', text: data.todos.map((todo) => `- [${todo.status}] ${todo.content}`).join('\n') }
    case 'compaction/summary':
      return { kind: 'summary', text: textOf(data.summary) }
  }
}

export function historyCommands(bridge) {
  const { ctx } = bridge
  const readers = new Map()
  bridge.link.on('down', () => readers.clear())

  bridge.logs = new Logs(bridge)

  function tiesOf(agent) {
    const working = ({ owner, status }) => owner === agent.id && (status === 'running' || status === 'stopping')
    const ties = {
      'sub-agents': bridge.workingSubagents(agent.id).length > 0,
      jobs: ctx.get('jobs')?.list(agent.id).some(working),
      goal: ctx.get('goals')?.get(agent)?.phase === 'active',
    }
    return Object.keys(ties).filter((name) => ties[name])
  }

  return {
    ...transcriptCommands(bridge),

    async inspect({ sessionId }) {
      const { header, outline } = await bridge.logs.of(sessionId)
      const agent = ctx.agents.get(sessionId)
      const end = outline.latest('turn/end')
      return {
        session: bridge.describe(header),
        config: outline.choice(agent, agent && bridge.stateOf(agent).override),
        cwd: outline.latest('working-directory/change')?.cwd ?? header.cwd,
        preset: outline.latest('agent-preset/selected')?.agentPreset ?? header.agentPreset,
        permissions: outline.latest('sandbox/mode')?.mode,
        created: header.createdAt / 1000,
        live: agent !== undefined,
        running: agent?.status === 'running',
        ties: agent ? tiesOf(agent) : [],
        turn: outline.latest('turn/start')?.turn ?? 0,
        lastEnd: end ? turnEndToHost(end) : null,
        queued: outline.queued.map(({ id, source, content }) => ({
          id,
          source: source.kind,
          blocks: content.map(({ type }) => type),
          text: describeBlocks(ctx, content),
          plain: source.kind === 'user' && content.every(({ type }) => type === 'text'),
        })),
      }
    },

    /** One page a call, so that a long history blocks neither process. */
    async history({ sessionId, readerId }) {
      if (!readers.has(readerId)) {
        const { header: session, events, inheritedEventCount } = await bridge.logs.of(sessionId)
        const inherited = session.origin === 'subagent' ? inheritedEventCount : 0
        readers.set(readerId, { events, inherited, at: 0, messages: 0, questions: new Set() })
      }
      const reader = readers.get(readerId)
      const page = reader.events.slice(reader.at, (reader.at += PAGE_EVENTS))
      if (reader.at >= reader.events.length) readers.delete(readerId)
      return { entries: page.flatMap((event) => entryOf(event, reader) ?? []), more: reader.at < reader.events.length }
    },
  }
}
