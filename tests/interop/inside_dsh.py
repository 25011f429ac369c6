"""Runs a few lines of JavaScript as a plugin inside dsh, where its files and services are.

As a program, it copies the JavaScript out of a wheel's executable: inside_dsh.py DSH FOLDER
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from dsh_hooks.dsh.runtime import environment_for, offline_environment, patch_arguments

PLUGIN = """
import fs from 'node:fs'
import path from 'node:path'
import {{ pathToFileURL }} from 'node:url'
export const inject = {services}
export function apply(ctx, config) {{
  const root = process.argv[1].includes('node_modules')
    ? process.argv[1].split(path.sep + 'node_modules')[0]
    : path.dirname(process.argv[1])
  const work = async () => {{ {body} }}
  work()
    .then((result) => fs.writeFileSync(config.resultFile, JSON.stringify(result ?? null)))
    .then(() => process.exit(0), (error) => (console.error(error), process.exit(1)))
}}
"""
UNPACK = """
function copy(from, to) {
  if (fs.statSync(from).isFile()) return fs.writeFileSync(to, fs.readFileSync(from), {mode: 0o755})
  fs.mkdirSync(to, { recursive: true })
  for (const name of fs.readdirSync(from)) copy(path.join(from, name), path.join(to, name))
}
copy(root, config.to)
"""
# The 0.1 wheels cannot load the first, and the second would start a task.
UNWANTED_ROWS = ("session-title-llm", "headless-runner")


def inside_dsh(dsh, body, *, environment=None, services=(), **config):
    """What `body` returns. It sees `ctx`, `config`, and `root`, which holds dsh's node_modules."""
    with tempfile.TemporaryDirectory() as folder:
        plugin, result = Path(folder, "plugin.mjs"), Path(folder, "result.json")
        plugin.write_text(PLUGIN.format(body=body, services=json.dumps(services)), "utf-8")
        row = {"id": "inside", "name": str(plugin), "config": config | {"resultFile": str(result)}}
        entries = [{"insert": [row]}, *({"id": each, "disabled": True} for each in UNWANTED_ROWS)]
        with patch_arguments(entries) as patch:
            done = subprocess.run(
                [*dsh, "--profile", "headless", *patch, "no task"],
                env=environment or environment_for(Path(folder, "home"), offline_environment()),
                cwd=folder,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                encoding="utf-8",
                timeout=120,
            )
        assert result.exists(), done.stderr
        return json.loads(result.read_bytes())


if __name__ == "__main__":
    inside_dsh([sys.argv[1]], UNPACK, to=sys.argv[2])
