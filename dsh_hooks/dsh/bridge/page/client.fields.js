// One row of a settings card, for each kind of setting. The host checks the values; this only shows them.
window.__ModuleLoader__.load({
  id: 'dsh-hooks',
  chunk: 'client.fields.js',
  async factory(require) {
    const { createElement: h, useId, useState } = require('react')
    const { Button, Checkbox, IconChevronDownOutlineRegular, Input, Menu, Switch } = require('@deepseek-ai/dsh-client-ui-primitives')
    const { RowEditor } = await require.async('./client.rows.js')
    const CUSTOM = 'custom'
    /** The draft of a secret that is to be removed. An empty box means that it stays. */
    const CLEARED = null

    const isNumber = ({ kind }) => kind === 'integer' || kind === 'number'

    /** A number of milliseconds is shown in the unit that suits its default. */
    function unitOf(field) {
      if (!field.key.endsWith('Ms')) return { size: 1 }
      if (field.default > 0 && field.default < 1000) return { name: 'unit.ms', size: 1 }
      return field.default >= 600_000 ? { name: 'unit.min', size: 60_000 } : { name: 'unit.s', size: 1000 }
    }

    const inUnit = (field, value) => String(Number((value / unitOf(field).size).toPrecision(12)))
    const withUnit = (t, field, text) => (unitOf(field).name ? `${text} ${t(unitOf(field).name)}` : text)
    const isWord = (item) => /^[^\s,，、[{]+$/.test(item)

    const isPicked = ({ kind, choices }) => kind === 'words' && choices.length > 0
    const fold = (name) => String(name).replace(/[\s_-]/g, '').toLowerCase()

    function rowDraft(columns, row) {
      return Object.fromEntries(columns.map((column) => [column.key, draftOf({ ...column, value: row[column.key] ?? column.default })]))
    }

    /** What the control holds for the value in force: a boolean for a switch, a list for rows or tick boxes, and otherwise text. */
    function draftOf(field) {
      const { kind, value, secret } = field
      if (secret && kind !== 'boolean') return ''
      if (field.columns) return (field.unusableRows ?? value ?? []).map((row) => rowDraft(field.columns, row))
      if (kind === 'boolean') return value === true || value === 'true'
      if (value === null) return ''
      if (isPicked(field)) return value.flatMap((name) => field.choices.filter((choice) => fold(choice) === fold(name)))
      if (isNumber(field) && typeof value === 'number') return inUnit(field, value)
      if (kind === 'words' && Array.isArray(value) && value.every(isWord)) return value.join(', ')
      return typeof value === 'object' ? JSON.stringify(value, null, 2) : String(value)
    }

    const isEdit = (field, draft) => draft !== undefined && JSON.stringify(draft) !== JSON.stringify(draftOf(field))

    /** An empty cell is left out, so that it takes its default, unless that default is other text. */
    function rowValue(columns, row) {
      const given = columns.filter((column) => row[column.key] !== '' || (column.kind === 'text' && column.default))
      return Object.fromEntries(given.map((column) => [column.key, valueOf(column, row[column.key])]))
    }

    function valueOf(field, draft) {
      if (field.columns) return draft.map((row) => rowValue(field.columns, row))
      if (draft === CLEARED) draft = ''
      if (draft === '' && field.nullable) return null
      if (draft === '' && field.kind === 'json') return Array.isArray(field.default) ? [] : {}
      if (!isNumber(field)) return draft
      // NFKC, because a Chinese keyboard types full-width digits. What is no number goes as it is.
      const number = Number(draft.normalize('NFKC').replace(/(?<=\d),(?=\d{3}(?!\d))/g, '').trim() || NaN)
      const { size } = unitOf(field)
      if (!Number.isFinite(number)) return draft
      return size === 1 ? number : Math.round(number * size)
    }

    const grouped = (text) => (Math.abs(text) >= 10_000 ? Number(text).toLocaleString('en') : text)

    function rangeOf(t, field) {
      const [low, high] = [field.minimum, field.maximum].map((limit) => (limit === null ? null : grouped(inUnit(field, limit))))
      if (low === null) return high && t('range.atMost', { limit: withUnit(t, field, high) })
      return high === null ? t('range.atLeast', { limit: withUnit(t, field, low) }) : withUnit(t, field, `${low}–${high}`)
    }

    const sentence = (t, text) => t('sentence', { text: text.replace(/^\p{Ll}(?=\p{Ll}*\s)/u, (letter) => letter.toUpperCase()) })

    /** The host's refusal, in the page's units where it is about a number's range. */
    function refusal(t, field, problem) {
      if (!isNumber(field) || !problem.endsWith(field.expected)) return sentence(t, problem.replace(/[.。]$/, ''))
      const noun = t(field.kind === 'integer' && unitOf(field).size === 1 ? 'invalid.integer' : 'invalid.number')
      const range = rangeOf(t, field)
      return range ? t('invalid.range', { noun, range }) : t('invalid', { noun })
    }

    function Select({ id, label, items, selectedId, onSelect }) {
      const [open, setOpen] = useState(false)
      const current = items.find((item) => item.id === selectedId)?.label ?? selectedId
      const anchor = h(
        Button,
        { id, className: 'dsh-hooks-select', 'aria-label': `${label}: ${current}`, 'aria-haspopup': 'menu', 'aria-expanded': open, onClick: () => setOpen(!open) },
        current,
        h(IconChevronDownOutlineRegular),
      )
      const choose = (chosen) => {
        setOpen(false)
        onSelect(chosen)
      }
      return h(Menu, { open, anchor, items, selectedId, onSelect: choose, onClose: () => setOpen(false), align: 'end', portal: true })
    }

    function NumberControl({ t, field, label, input, onEdit }) {
      const [custom, setCustom] = useState(false)
      const unit = unitOf(field).name
      const box = h(Input, { ...input, className: 'dsh-hooks-number', inputMode: 'decimal', icon: unit && t(unit), autoFocus: custom })
      if (field.presets.length === 0) return box
      const presets = field.presets.map((preset) => inUnit(field, preset))
      const items = [...presets.map((id) => ({ id, label: withUnit(t, field, id) })), { id: CUSTOM, label: t('custom') }]
      const selectedId = !custom && presets.includes(input.value) ? input.value : CUSTOM
      const onSelect = (id) => {
        setCustom(id === CUSTOM)
        if (id !== CUSTOM) onEdit(id)
      }
      const select = h(Select, { key: 'presets', id: selectedId === CUSTOM ? undefined : input.id, label, items, selectedId, onSelect })
      // Typing on through a preset's value, as from 1 to 15, must not close the box.
      const typing = h('span', { key: 'custom', className: 'dsh-hooks-inline', onInput: () => setCustom(true) }, box)
      return [select, selectedId === CUSTOM && typing]
    }

    function SecretControl({ t, field, input, onEdit }) {
      const cleared = input.value === CLEARED
      const placeholder = t(cleared ? 'secret.cleared' : field.value ? 'secret.set' : 'secret.unset')
      const clear = { key: 'clear', size: 'sm', variant: 'outline', onClick: () => onEdit(cleared ? '' : CLEARED) }
      return [
        h(Input, { ...input, key: 'box', value: input.value ?? '', type: 'password', autoComplete: 'new-password', placeholder }),
        Boolean(field.value) && h(Button, clear, t(cleared ? 'secret.keep' : 'secret.clear')),
      ]
    }

    /** The names stay in the order in which they were ticked, and are numbered where that matters. */
    function TickBoxes({ field, label, input: { value: ticked }, onEdit }) {
      const box = (name) =>
        h(Checkbox, {
          key: name,
          label: field.key === 'order' && ticked.includes(name) ? `${ticked.indexOf(name) + 1}. ${name}` : name,
          checked: ticked.includes(name),
          onChange: (checked) => onEdit(checked ? [...ticked, name] : ticked.filter((each) => each !== name)),
        })
      return h('div', { className: 'dsh-hooks-ticks', role: 'group', 'aria-label': label }, field.choices.map(box))
    }

    function Control(props) {
      const { t, localize, field, label, input, onEdit } = props
      if (field.kind === 'boolean') return h(Switch, { checked: input.value, label, onChange: onEdit })
      if (field.secret) return h(SecretControl, props)
      if (isPicked(field)) return h(TickBoxes, props)
      if (field.columns) {
        const control = (column, id, value, edit) => {
          const cell = { id, value, onChange: (event) => edit(event.target.value) }
          return h(Control, { t, localize, field: { ...column, value: column.default }, label: localize(column.label), input: cell, onEdit: edit })
        }
        return h(RowEditor, { t, localize, field, rows: input.value, newRow: rowDraft(field.columns, {}), control, onEdit })
      }
      if (field.kind === 'choice') {
        const items = field.choices.map((choice) => ({ id: String(choice), label: String(choice) }))
        if (field.nullable || input.value === '') items.unshift({ id: '', label: t(field.nullable ? 'secret.unset' : 'choose') })
        return h(Select, { id: input.id, label, items, selectedId: input.value, onSelect: onEdit })
      }
      if (isNumber(field)) return h(NumberControl, props)
      // A one-line box would drop the line breaks.
      const long = draftOf(field).includes('\n') || (field.kind === 'json' && field.default instanceof Object)
      if (long) return h('textarea', { ...input, rows: 4, spellCheck: false })
      return h(Input, { ...input, spellCheck: false, placeholder: field.kind === 'words' ? t('listHint') : undefined })
    }

    function FieldRow({ t, localize, field, draft = draftOf(field), problem, onEdit }) {
      const id = useId()
      const label = localize(field.label)
      const range = isNumber(field) && rangeOf(t, field)
      const help = [localize(field.help), range && t('range', { range })].filter(Boolean).join(' ').replace('。 ', '。')
      const input = {
        id,
        value: draft,
        onChange: (event) => onEdit(event.target.value),
        'aria-invalid': Boolean(problem),
        'aria-describedby': `${id}-help ${id}-refusal`,
      }
      return h(
        'div',
        { className: 'dsh-hooks-row' },
        h(
          'div',
          { className: 'dsh-hooks-text' },
          h('label', { htmlFor: id, title: field.key }, label),
          help && h('p', { id: `${id}-help` }, help),
        ),
        h('div', { className: 'dsh-hooks-inline' }, h(Control, { t, localize, field, label, input, onEdit })),
        problem && h('p', { id: `${id}-refusal`, className: 'dsh-hooks-error dsh-hooks-refusal', role: 'alert' }, refusal(t, field, problem)),
      )
    }

    return { FieldRow, isEdit, valueOf }
  },
})
