// @ts-check
// Shows the host bounded samples of a model's output: while it streams, and when it is over.

// The same as in model/answers.py.
const SAMPLE_INTERVAL_MS = 2000
const SAMPLE_LENGTH = 16_000
const ECHO_MESSAGES = 20
const AUTOMATIC_ID_PREFIX = 'dsh-hooks-'
const STOP_REASON = /[{,]\s*"(?:stop_reason|finish_reason|finishReason)"\s*:\s*"(\w{1,60})"/g
/** @type {Record<string, string>} */
const PARTS = { reasoning: 'reasoning', text: 'text', 'tool-call': 'arguments' }

/**
 * @typedef {{ code: string, message: string }} Failure
 * @typedef {{ type: string, text?: string, id?: string, name?: string }} Block
 * @typedef {{ id: string, source?: { kind: string }, isError?: boolean, content: Block[] }} Message
 */

/** @param {Block[]} content */
const textOf = (content) => content.map((block) => block.text ?? '').join('')

/**
 * What the user wrote or a tool found. A report of a failed sub-agent may hold the relay's own error.
 * @param {Message} message
 */
const isMaterial = ({ id, source, isError }) =>
  source?.kind === 'tool' ? !isError : source?.kind === 'user' && !id.startsWith(AUTOMATIC_ID_PREFIX)

/** @param {Block} block */
const isNameless = ({ type, id, name }) => type === 'tool-call' && !(id && name)

/** @param {string} text */
function bothEnds(text) {
  const half = SAMPLE_LENGTH / 2
  return text.length > SAMPLE_LENGTH ? `${text.slice(0, half - 1)}…${text.slice(-half)}` : text
}

/** One request's output so far. */
export class Watch {
  /** @type {Failure | undefined} Why the host wants the request abandoned. */
  failure
  /** Complete once `check` has been called. */
  text = ''
  /** @type {Block[]} The blocks that have ended. */
  blocks = []
  /** @type {string | undefined} */
  #part
  /**
   * The latest tokens, all of one type, that are not yet in the text, the tail and the length.
   * dsh keeps the same strings, so a list costs next to nothing, while a growing text burdens the collector.
   * @type {string[]}
   */
  #run = []
  #runLength = 0
  #tokenType = ''
  #tail = ''
  #length = 0
  #toolCalls = 0
  /** @type {ReturnType<typeof setInterval> | undefined} */
  #timer
  #bridge
  #request
  #options
  #tap

  /**
   * @param {any} bridge
   * @param {{ id: string }} request
   * @param {{ messages: Message[], tools?: { name: string }[], signal?: AbortSignal }} options
   * @param {import('./tap.js').Tap} tap
   */
  constructor(bridge, request, options, tap) {
    this.#bridge = bridge
    this.#request = request
    this.#options = options
    this.#tap = tap
  }

  start() {
    this.#timer = setInterval(() => this.#sampleStream(), SAMPLE_INTERVAL_MS).unref()
  }

  stop() {
    clearInterval(this.#timer)
    this.#timer = undefined
  }

  /**
   * Takes the chunk if it is a token of a stream that may go on. It runs often, so it only keeps it.
   * @param {any} chunk
   */
  takesToken = (chunk) => {
    const piece = chunk.text ?? chunk.argumentsDelta
    if (piece === undefined || chunk.type !== this.#tokenType || this.failure) return false
    this.#run.push(piece)
    this.#runLength += piece.length
    return true
  }

  /** @param {any} chunk */
  add(chunk) {
    if (chunk.type === 'block-start') {
      this.#part = PARTS[chunk.blockType]
      if (chunk.blockType === 'tool-call') this.#toolCalls++
    } else if (chunk.type === 'block-end') {
      this.blocks.push(chunk.block)
      // The same text, which dsh is about to make one flat string anyway.
      const same = this.#tokenType === `${chunk.block.type}-delta` && chunk.block.text?.length === this.#runLength
      if (same) this.#run = [chunk.block.text]
    } else if (chunk.type.endsWith('-delta')) {
      this.#closeRun()
      this.#tokenType = chunk.type
      this.#part = PARTS[chunk.type.slice(0, -'-delta'.length)]
      this.takesToken(chunk)
    }
  }

  #closeRun() {
    const run = this.#run.join('')
    if (this.#tokenType === 'text-delta') this.text += run
    this.#tail = (this.#tail + run.slice(-SAMPLE_LENGTH)).slice(-SAMPLE_LENGTH)
    this.#length += run.length
    this.#run = []
    this.#runLength = 0
  }

  #output() {
    this.#closeRun()
    return { part: this.#part, tail: this.#safe(this.#tail), length: this.#length }
  }

  /** @param {string} text */
  #safe(text) {
    return this.#tap.scrub(text).toWellFormed()
  }

  async #sampleStream() {
    const { link, wanted } = this.#bridge
    if (!wanted.has('check_stream')) return
    const failure = await link.ask('checkStream', { id: this.#request.id, sample: this.#output() })
    if (!failure || this.#timer === undefined) return
    this.failure = failure
    this.#tap.abort(new Error(failure.message))
  }

  /**
   * Asks the host about an answer that is over, unless it will run a tool or was never begun.
   * @param {string} kind dsh's kind of finish.
   * @param {Failure | undefined} failure
   * @param {{ inputTokens?: number, outputTokens?: number }} usage
   * @param {{ text: string, count: number } | undefined} earlier The parts before this one.
   * @returns {Promise<{ failure?: Failure, goOn?: string } | undefined> | undefined}
   */
  check(kind, failure, { inputTokens, outputTokens }, earlier) {
    this.stop()
    const ending = failure ? 'error' : kind === 'max-tokens' ? 'limit' : 'stop'
    const runsTools = ending === 'stop' && this.#toolCalls > 0 && !this.blocks.some(isNameless)
    const refused = failure && this.#part === undefined && !(this.#tap.status < 300)
    if (runsTools || refused || !this.#bridge.wanted.has('check_answer')) return
    const output = this.#output()
    const answer = {
      text: this.#safe(bothEnds((earlier?.text ?? '') + this.text)),
      ending,
      stopReason: [...this.#tap.ending().matchAll(STOP_REASON)].at(-1)?.[1],
      failure,
      output,
      // Python counts an emoji once, and JavaScript twice.
      textLength: this.text.length > SAMPLE_LENGTH ? this.text.length : Array.from(this.text).length,
      toolCalls: this.#toolCalls,
      inputTokens,
      outputTokens,
      continuations: earlier?.count,
      tools: this.#options.tools?.map(({ name }) => name),
      echoed: this.#isEchoed(),
    }
    return this.#bridge.link.ask('checkAnswer', { request: this.#request, answer }, this.#options.signal)
  }

  #isEchoed() {
    const text = this.text.trim()
    const recent = this.#options.messages.slice(-ECHO_MESSAGES).filter(isMaterial)
    return text !== '' && recent.some(({ content }) => textOf(content).includes(text))
  }
}
