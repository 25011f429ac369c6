// The web page of one dsh release does not start: its workspace controller imports a package that
// was bundled only inside another one. This finds it there, and loads the controller again.
import { readFileSync } from 'node:fs'
import module from 'node:module'
import { pathToFileURL } from 'node:url'
import { say } from './link.js'

const BROKEN_VERSION = '0.2.1-rc.2'
const CONTROLLER = '@deepseek-ai/dsh-api-workspace-controller'
const MISSING = '@deepseek-ai/dsh-host-directory-picker'

function resolver(installAnchor) {
  const holder = new URL(`node_modules/${MISSING}-browse/package.json`, pathToFileURL(installAnchor)).href
  return (specifier, context, next) => {
    const stranded = specifier === MISSING && context.parentURL?.includes(CONTROLLER)
    return next(specifier, stranded ? { ...context, parentURL: holder } : context)
  }
}

export async function repairWebProfile(ctx) {
  try {
    const row = [...(ctx.get('loader')?.entries() ?? [])].find(({ options }) => options.name === CONTROLLER)
    if (row === undefined) return
    const { installAnchor } = ctx.get('profileContext') ?? {}
    if (!installAnchor || JSON.parse(readFileSync(installAnchor, 'utf8')).version !== BROKEN_VERSION) return
    await row.refresh() // Waits for dsh's own try.
    if (row.fiber !== undefined || row.disabled) return
    module.registerHooks({ resolve: resolver(installAnchor) })
    await row.refresh()
  } catch (error) {
    say(`dsh's workspace controller could not be loaded: ${error.message}`)
  }
}
