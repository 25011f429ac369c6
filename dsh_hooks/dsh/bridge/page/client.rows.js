// @ts-check
// The editor for a setting that is a list of objects, such as rules or known limits.
/** @import { Field, SlotProps } from './dsh.js' */
/** @typedef {Record<string, string | boolean>} Row What each column's control holds. */
window.__ModuleLoader__.load({
  id: 'dsh-hooks',
  chunk: 'client.rows.js',
  factory(load) {
    const { createElement: h, useId } = load('react')
    const { Button, IconChevronUpOutlineRegular, IconPlusOutlineRegular, IconTrashOutlineRegular } = load('@deepseek-ai/dsh-client-ui-primitives')

    /**
     * @param {Pick<SlotProps, 't' | 'localize'> & {
     *   field: Required<Field>, rows: Row[], newRow: Row, onEdit(rows: Row[]): void,
     *   control(column: Field, id: string, draft: string | boolean, onEdit: (draft: string | boolean) => void): import('react').ReactNode,
     * }} props
     */
    function RowEditor({ t, localize, field, rows, newRow, control, onEdit }) {
      const id = useId()

      /** @type {(row: Row, index: number) => import('react').ReactNode} */
      function editor(row, index) {
        const name = t('row', { number: index + 1 })
        /** @type {(words: string, icon: string, changed: () => Row[]) => import('react').ReactNode} */
        const action = (words, icon, changed) =>
          h(Button, { size: 'sm', 'aria-label': t(words), title: t(words), onClick: () => onEdit(changed()) }, h(icon))
        const cell = (/** @type {Field} */ column) => {
          const cellId = `${id}-${index}-${column.key}`
          const label = h('label', { htmlFor: cellId, title: localize(column.help) || column.key }, localize(column.label))
          const box = control(column, cellId, row[column.key], (draft) => onEdit(rows.with(index, { ...row, [column.key]: draft })))
          return h('div', { key: column.key, className: 'dsh-hooks-cell' }, label, box)
        }
        return h(
          'div',
          { key: index, className: 'dsh-hooks-item', role: 'group', 'aria-label': name },
          h(
            'header',
            null,
            h('p', null, name),
            index > 0 && action('row.up', IconChevronUpOutlineRegular, () => rows.toSpliced(index - 1, 2, row, rows[index - 1])),
            action('row.remove', IconTrashOutlineRegular, () => rows.toSpliced(index, 1)),
          ),
          field.columns.map(cell),
        )
      }

      const add = { size: 'sm', variant: 'outline', icon: h(IconPlusOutlineRegular), onClick: () => onEdit([...rows, newRow]) }
      return h('div', { className: 'dsh-hooks-rows', role: 'group', 'aria-label': localize(field.label) }, rows.map(editor), h(Button, add, t('row.add')))
    }

    return { RowEditor }
  },
})
