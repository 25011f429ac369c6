// @ts-check
// Works out the command line that starts the Python host.
import { existsSync, readFileSync } from 'node:fs'
import { homedir } from 'node:os'
import path from 'node:path'
import { say } from './link.js'

const PROGRAM = process.platform === 'win32' ? 'dsh-hooks.exe' : 'dsh-hooks'

function findProgram() {
  // pipx and uv put commands here, and a desktop program's PATH often lacks it.
  const userFolder = path.join(homedir(), '.local', 'bin')
  return [...(process.env.PATH ?? '').split(path.delimiter), userFolder]
    .filter((folder) => path.isAbsolute(folder)) // The host is not sandboxed: never run a project's file.
    .map((folder) => path.join(folder, PROGRAM))
    .find((file) => existsSync(file))
}

/**
 * @param {string | undefined} python The interpreter that the row names. A bundle's row names none.
 * @returns {string[] | undefined} Nothing where the host is not installed, which is then said.
 */
export function hostCommand(python) {
  // -P: a module in the working directory must not shadow the host's own.
  if (python) return [python, '-P', '-m', 'dsh_hooks.dsh']
  const program = findProgram()
  const { version } = JSON.parse(readFileSync(new URL('package.json', import.meta.url), 'utf8'))
  if (program) return [program, 'host', '--bridge-version', version]
  say(
    'the dsh-hooks command is not on PATH, so dsh carries on by its own rules. Install it from the repository ' +
      'of this plugin with `pipx install git+URL` or `uv tool install git+URL`, then restart dsh',
  )
}
