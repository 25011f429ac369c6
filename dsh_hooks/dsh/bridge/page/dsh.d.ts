// What the checked files assume of dsh's page and of the host's answers. Nothing loads this file.

/** dsh's own modules and services ship no types. */
export type Dsh = any

export interface Load {
  (name: 'react'): typeof import('react')
  (name: string): Dsh
  async(path: string): Promise<Dsh>
}

export type Translate = (key: string, values?: object) => string

/** What dsh and client.mount.js give each of our components. */
export interface SlotProps {
  t: Translate
  localize(text: Words): string
  useSessions<T>(select: (list: { byId: Record<string, { displayTitle: string } | undefined> }) => T): T
  useWorkspaces<T>(select: (workspaces: { archivedSessionIds: string[] }) => T): T
  openSession(sessionId: string, draftFrom?: string): Promise<void>
}

export interface Words {
  en: string
  zh: string
}

/** A setting, or a column of one, as `GET settings` describes it. */
export interface Field {
  key: string
  kind: string
  label: Words
  help: Words
  default: unknown
  value?: unknown
  columns?: Field[]
}

declare global {
  interface Window {
    __ModuleLoader__: {
      load(module: { id: string; chunk: string; factory(load: Load): unknown }): void
    }
  }
}
