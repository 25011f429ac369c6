// What a session's log comes to so far. It reads each event only once.
import { resultOf } from './formats.js'

export class Outline {
  #read = 0
  #latest = new Map()
  #inbox = { 'next-step': [], 'next-turn': [] }
  #origins = new Map()
  #rewrites = new Map()
  #openQuestions = new Set()
  /** The seq of each of the model's answers. */
  answers = []
  /** The seqs of questions to the user and of their answers, which no reading skips. */
  questions = new Set()

  catchUp(events) {
    for (; this.#read < events.length; this.#read++) {
      const event = events[this.#read]
      this.#latest.set(event.type, event)
      this.#note(event)
    }
    return this
  }

  #note(event) {
    const { type, seq, data } = event
    if (type === 'agent/inbox/spliced') this.#inbox[data.target].splice(data.start, data.removedCount ?? 0, ...data.inserted)
    else if (type === 'assistant/message') this.answers.push(seq)
    else if (type === 'tool/call' && data.name === 'ask_user_question') {
      this.#openQuestions.add(data.callId)
      this.questions.add(seq)
    } else if (type === 'tool/result' && event.surfaceOp !== 'append') {
      const origin = this.originOf(event.sourceEventSeqs[0])
      this.#origins.set(seq, origin)
      this.#rewrites.set(origin, event)
    } else if (type === 'tool/result' && this.#openQuestions.delete(resultOf(data.message).toolCallId)) this.questions.add(seq)
  }

  /** The seq under which a tool result was first logged, however often it was rewritten. */
  originOf(seq) {
    return this.#origins.get(seq) ?? seq
  }

  rewriteOf(origin) {
    return this.#rewrites.get(origin)
  }

  latest(type) {
    return this.#latest.get(type)?.data
  }

  get queued() {
    return Object.values(this.#inbox).flat()
  }

  /** The model and options that the user chose, without what dsh or a plugin filled in. */
  choice(agent, override) {
    const [picked, sent] = [this.#latest.get('model/selection'), this.#latest.get('request/header')]
    if (picked && (sent === undefined || picked.seq > sent.seq)) return picked.data
    if (override) return override.config
    if (sent === undefined) return agent?.options.model ? agent.options : null
    const { config, adapterDefaults = {} } = sent.data.header
    return Object.fromEntries(Object.entries(config).filter(([key]) => adapterDefaults[key] !== true))
  }
}
