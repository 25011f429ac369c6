// Serves the host's HTTP routes behind dsh's login and origin check. Python answers them.
import { once } from 'node:events'
import { HostDown, say } from './link.js'

const reply = ({ body, status }) => Response.json(body, { status, headers: { 'cache-control': 'no-store' } })

export function forwardRoutes({ ctx, link }) {
  // They stay registered while the host is down, so that a caller gets 503 and not 404.
  let announced = { paths: [] }
  let register = () => {}
  link.on('wanted', ({ http }) => {
    announced = http
    register()
  })

  async function forward(request) {
    const { pathname: path, searchParams } = new URL(request.url)
    // One byte too many is enough for the host to refuse the body.
    const body = Buffer.from(await request.arrayBuffer()).toString('base64', 0, announced.maxBodyBytes + 1)
    try {
      const [query, language] = [Object.fromEntries(searchParams), request.headers.get('accept-language')]
      return reply(await link.call('http', { method: request.method, path, query, body, language }))
    } catch (error) {
      const down = error instanceof HostDown
      return reply({ status: down ? 503 : 500, body: { ok: false, error: down ? 'the Python host is not running' : error.message } })
    }
  }

  // Only the web profile has this service. Once dsh has loaded all of it, its sessions can be opened.
  ctx.inject(['sessionController'], () => {
    Promise.all([ctx.get('loader')?.await(), link.up || once(link, 'up')])
      .then(() => link.call('pageStarted', { archived: ctx.get('workspaceRegistry')?.archivedSessionIds ?? [] }))
      .catch(() => {})
  })

  ctx.inject(['connection'], (web) => {
    if (web.connection.fetch === undefined) return void say('this dsh serves no routes for plugins, so the web controls are off')
    let removals = []
    register = () => {
      for (const remove of removals) remove()
      removals = announced.paths.flatMap((path) => {
        try {
          return web.connection.fetch.register({ path, methods: ['GET', 'POST'], requestBody: 'buffered', fetch: forward })
        } catch (error) {
          say(`${path} is not served: ${error.message}`)
          return []
        }
      })
    }
    register()
    web.effect(() => () => (register = () => {}))
  })
}
