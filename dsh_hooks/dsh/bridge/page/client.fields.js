// One row of a settings card, for each kind of setting. The host checks the values; this only shows them.
window.__ModuleLoader__.load({
  id: 'dsh-hooks',
  chunk: 'client.fields.js',
  factory(require) {
    const { createElement: h, useId, useState } = require('react')
    const { Button, IconChevronDownOutlineRegular, Input, Menu, Switch } = require('@deepseek-ai/dsh-client-ui-primitives')
    const CUSTOM = 'custom'

    const isNumber = ({ kind }) => kind === 'integer' || kind === 'number'

    /** A number of milliseconds is shown in the unit that suits its default. */
    function unitOf(field) {
      if (!field.key.endsWith('Ms')) return { size: 1 }
      if (field.default > 0 && field.default < 1000) return { name: 'unit.ms', size: 1 }
      return field.default >= 600_000 ? { name: 'unit.min', size: 60_000 } : { name: 'unit.s', size: 1000 }
    }

    const inUnit = (field, value) => String(Number((value / unitOf(field).size).toPrecision(12)))
    const withUnit = (t, field, text) => (unitOf(field).name ? `${text} ${t(unitOf(field).name)}` : text)
    const isWord = (item) => /^[^\s,[{]+$/.test(item)

    /** What the control holds for the value in force: a boolean for a switch, and otherwise text. */
    function draftOf(field) {
      const { kind, value, secret } = field
      if (kind === 'boolean') return value === true
      if (secret || value === null) return ''
      if (isNumber(field)) return inUnit(field, value)
      if (kind === 'words' && value.every(isWord)) return value.join(', ')
      return typeof value === 'object' ? JSON.stringify(value, null, 2) : String(value)
    }

    function valueOf(field, draft) {
      if (field.kind === 'json' && draft.trim() === '') return Array.isArray(field.default) ? [] : null
      if (!isNumber(field)) return draft
      // NFKC, because a Chinese keyboard types full-width digits. What is no number goes as null.
      const number = Number(draft.normalize('NFKC').trim() || NaN)
      const { size } = unitOf(field)
      return size === 1 ? number : Math.round(number * size)
    }

    function rangeOf(t, field) {
      const [low, high] = [field.minimum, field.maximum].map((limit) => (limit === null ? null : inUnit(field, limit)))
      if (low === null) return high && t('range.atMost', { limit: withUnit(t, field, high) })
      return high === null ? t('range.atLeast', { limit: withUnit(t, field, low) }) : withUnit(t, field, `${low}–${high}`)
    }

    /** The host's refusal, in the page's language and units where it is one of the standard ones. */
    function refusal(t, field, problem) {
      if (problem !== `must be ${field.expected}` || !isNumber(field)) return t('invalid.other', { problem })
      const noun = t(field.kind === 'integer' && unitOf(field).size === 1 ? 'invalid.integer' : 'invalid.number')
      const range = rangeOf(t, field)
      return range ? t('invalid.range', { noun, range }) : t('invalid', { noun })
    }

    function Select({ id, label, items, selectedId, onSelect }) {
      const [open, setOpen] = useState(false)
      const current = items.find((item) => item.id === selectedId)?.label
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

    function Control(props) {
      const { t, field, label, input, onEdit } = props
      if (field.kind === 'boolean') return h(Switch, { checked: input.value, label, onChange: onEdit })
      if (field.secret) {
        const placeholder = t(field.value ? 'secret.set' : 'secret.unset')
        return h(Input, { ...input, type: 'password', autoComplete: 'new-password', placeholder })
      }
      if (field.kind === 'choice') {
        const items = field.choices.map((choice) => ({ id: String(choice), label: String(choice) }))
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
      const help = [localize(field.help), range && t('range', { range })].filter(Boolean).join(' ')
      const input = {
        id,
        value: draft,
        onChange: (event) => onEdit(event.target.value),
        'aria-invalid': Boolean(problem),
        'aria-describedby': `${id}-help`,
      }
      return h(
        'div',
        { className: 'dsh-hooks-row' },
        h(
          'div',
          { className: 'dsh-hooks-text' },
          h('label', { htmlFor: id, title: field.key }, label),
          h(
            'div',
            { id: `${id}-help` },
            help && h('p', null, help),
            problem && h('p', { className: 'dsh-hooks-error', role: 'alert' }, refusal(t, field, problem)),
          ),
        ),
        h('div', { className: 'dsh-hooks-inline' }, h(Control, { t, field, label, input, onEdit })),
      )
    }

    return { FieldRow, draftOf, valueOf }
  },
})
