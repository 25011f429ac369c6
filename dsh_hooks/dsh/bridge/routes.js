// Serves the host's HTTP routes behind dsh's login and origin check. Python answers them.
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

  ctx.inject(['connection'], (web) => {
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
