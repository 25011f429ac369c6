"""Real relays on loopback, to put between dsh and the simulated provider."""

import json
import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from dsh_hooks.dsh.runtime import kill_tree
from dsh_hooks.testing import offline_environment, provider_rows
from support import eventually

NGINX = shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin")
LITELLM = os.environ.get("LITELLM_COMMAND")
needs_nginx = pytest.mark.skipif(not NGINX, reason="nginx is not installed")
needs_litellm = pytest.mark.skipif(not LITELLM, reason="LITELLM_COMMAND is unset; see .ci/interop")

CLIENT_KEY = "sk-simulated-relay-key"
UPSTREAM_KEY = "simulated-upstream-key"
# LiteLLM otherwise downloads each of these tables.
LOCAL_TABLES = (
    "MODEL_COST_MAP",
    "ANTHROPIC_BETA_HEADERS",
    "AUTOROUTER_PRESETS",
    "BLOG_POSTS",
    "POLICY_TEMPLATES",
)
NGINX_CONFIG = """
daemon off;
master_process off;
pid nginx.pid;
events {{}}
http {{
  access_log off;
  client_body_temp_path body;
  proxy_temp_path proxy;
  fastcgi_temp_path fastcgi;
  uwsgi_temp_path uwsgi;
  scgi_temp_path scgi;
  {http}
  server {{
    listen 127.0.0.1:{port};
    root .;
    location /v1/ {{
      proxy_pass {upstream};
      proxy_http_version 1.1;
      proxy_buffering off;
      {location}
    }}
    {server}
  }}
}}
"""


@contextmanager
def nginx(upstream, *, http="", server="", location=""):
    """Gives the address of an nginx that passes `/v1/` on. The keywords add directives."""
    with tempfile.TemporaryDirectory() as folder:
        port, config = _free_port(), Path(folder, "nginx.conf")
        parts = {"http": http, "server": server, "location": location}
        config.write_text(NGINX_CONFIG.format(port=port, upstream=upstream, **parts))
        with _serving([NGINX, "-p", folder, "-c", config, "-e", "stderr"], port, folder) as url:
            yield url


def deployment(name, upstream, *, wire="openai", key=UPSTREAM_KEY, **parameters):
    """One entry of LiteLLM's model list. Those with one `name` form a pool."""
    base = f"{upstream}/v1" if wire == "openai" else upstream
    given = {"model": f"{wire}/simulated", "api_base": base, "api_key": key}
    return {"model_name": name, "litellm_params": given | parameters}


@contextmanager
def litellm(*deployments, **router_settings):
    """Gives the address of a LiteLLM proxy that enforces its deployments' `rpm` and `tpm`.

    It takes some ten seconds to start, so share one between tests, with a model name for each.
    """
    settings = {
        "model_list": deployments,
        "router_settings": {"optional_pre_call_checks": ["enforce_model_rate_limits"]}
        | router_settings,
        "litellm_settings": {"telemetry": False, "drop_params": True},
        "general_settings": {"master_key": CLIENT_KEY},
    }
    environment = offline_environment() | {f"LITELLM_LOCAL_{name}": "True" for name in LOCAL_TABLES}
    with tempfile.TemporaryDirectory() as folder:
        port, config = _free_port(), Path(folder, "config.yaml")
        config.write_text(json.dumps(settings))
        command = [LITELLM, "--config", config, "--host", "127.0.0.1", "--port", str(port)]
        with _serving(command, port, folder, environment) as url:
            yield url


def run_through(machine, url, *tasks, model="relay-model", chat=True, timeout=240):
    """`dsh-hooks run --json` against a relay, on dsh's chat route or its own. Gives the tasks."""
    machine.environment |= {"DEEPSEEK_BASE_URL": url, "DEEPSEEK_API_KEY": CLIENT_KEY}
    route = ["--model", model]
    if chat:
        _, row = provider_rows(url)
        row["config"]["providers"]["relay"]["models"] = [{"id": model}]
        (machine.home / "cordis.patch.yml").write_text(json.dumps([row]))
        route += ["--provider", "relay"]
    done = machine.cli("run", "--json", *route, *tasks, timeout=timeout)
    print(done.stderr)
    return json.loads(done.stdout)["tasks"]


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def _serving(command, port, folder, environment=None):
    log = Path(folder, "relay.log")
    with log.open("wb") as output:
        process = subprocess.Popen(
            command, cwd=folder, env=environment, stdout=output, stderr=subprocess.STDOUT
        )

    def listens():
        assert process.poll() is None, log.read_text("utf-8", errors="replace")
        with socket.socket() as client:
            return client.connect_ex(("127.0.0.1", port)) == 0

    try:
        eventually(listens, seconds=180)
        yield f"http://127.0.0.1:{port}"
    finally:
        kill_tree(process.pid)
        process.wait()
