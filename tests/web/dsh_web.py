"""A real `dsh web` on a scratch home, kept offline, and a logged-in HTTP client for it."""

import json
import re
import signal
import subprocess
import urllib.error
import urllib.request
from uuid import uuid4

from dsh_hooks.dsh.runtime import kill_tree
from dsh_hooks.testing import provider_rows
from support import COMMAND, eventually

NOTICE_SEEN = "2026-09-28.1"
LOADING_MS = 120_000
"""dsh's page takes several CPU-seconds to load, and so minutes on a crowded machine."""
LONG = (3, 1500)
"""The files and tokens of a `file_task` that does not fit in the smallest handoff."""
ONLINE_ROWS = """
    session-telemetry-otel desktop-product-telemetry product-analytics deepseek-account
    llm-deepseek-account account-controller ui-settings-account web-search-deepseek
    web-deepseek-api web-fetch-http plugin-manager ui-plugin-manager session-log-deepseek
    plugin-package-inventory-deepseek ui-settings-session-log open-in-app ui-open-in-app
"""


def start_session(page):
    page.get_by_role("button", name="New session", exact=True).last.click()
    page.get_by_role("tab", name="Chat").wait_for(state="detached")


class DshWeb:
    def __init__(self, machine, command=(*COMMAND, "web")):
        self.command = command
        self.machine = machine
        self.provider = machine.provider
        self.log = machine.home.with_name("web.log")
        self.process = None

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        if self.process is not None:
            self.stop()

    def start(self):
        machine = self.machine
        rows = [{"id": row, "disabled": True} for row in ONLINE_ROWS.split()]
        documents = {"documentsDirectory": str(machine.cwd)}
        rows += [{"id": "workspace-controller", "config": documents}]
        rows += [{"id": "ui-settings-general", "config": {"welcomeNoticeVersion": NOTICE_SEEN}}]
        rows += [row for row in provider_rows(machine.url) if row["id"] == "llm-pi-ai"]
        patch = machine.home.with_name("offline.yml")
        patch.write_text(json.dumps(rows))
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                [*self.command, "--patch", str(patch), "--port", "0", "--no-open"],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=machine.cwd,
                env=machine.environment,
            )
        self.login_url, self.origin = eventually(self._address).group(0, 1)
        self.anonymous = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        self.logged_in = urllib.request.build_opener(
            urllib.request.ProxyHandler({}), urllib.request.HTTPCookieProcessor()
        )
        self.logged_in.open(self.login_url, timeout=30).close()
        eventually(lambda: self.request("dsh-hooks/activity")[0] == 200)

    def _address(self):
        output = self.log.read_text("utf-8")
        assert self.process.poll() is None, output
        return re.search(r"(http://127\.0\.0\.1:\d+)/\?token=\S+(?=\n)", output)

    def stop(self):
        """Press Ctrl-C, and give the exit status."""
        try:
            self.process.send_signal(signal.SIGINT)
            return self.process.wait(20)
        finally:
            if self.process.poll() is None:
                kill_tree(self.process.pid)

    def restart(self, *, kill=False):
        if kill:
            kill_tree(self.process.pid)
            self.process.wait(20)
        else:
            self.stop()
        self.start()

    def open(self, page):
        page.goto(self.login_url, timeout=LOADING_MS)
        page.locator("[data-composer-input][contenteditable=true]").wait_for(timeout=LOADING_MS)

    def request(self, path, body=None, *, headers=(), opener=None):
        """GET, or POST where there is a body. Gives the status and the answer."""
        data = json.dumps(body).encode() if isinstance(body, dict) else body
        headers = {"content-type": "application/json", **dict(headers)}
        request = urllib.request.Request(f"{self.origin}/api/{path}", data, headers)
        try:
            response = (opener or self.logged_in).open(request, timeout=60)
        except urllib.error.HTTPError as error:
            response = error
        with response:
            is_json = response.headers.get_content_type() == "application/json"
            return response.status, json.load(response) if is_json else response.read().decode()

    def api(self, path, body=None):
        status, answer = self.request(path, body)
        assert status == 200, answer
        return answer

    def save(self, plugin, **values):
        return self.api("dsh-hooks/settings/save", {"plugin": plugin, "values": values})

    def rpc(self, method, **arguments):
        """Call dsh's own API, as its page does."""
        envelope = {"type": "client-request", "rpcId": str(uuid4()), "method": method}
        result = self.api(method, envelope | {"payload": {"args": arguments}})["result"]
        assert result["ok"], result
        return result.get("value")

    def sessions(self):
        """What dsh's page knows of each live or stored session."""
        listed = self.rpc("session/list", _request={})["items"]
        return {
            each["sessionId"]: each.get("projections", {}).get("values", {}) | each
            for each in listed
        }

    def workspace(self, name):
        """The workspace of a directory, made if need be."""
        path = self.machine.cwd / name
        path.mkdir(exist_ok=True)
        return self.rpc("workspace/create", request={"path": str(path)})["workspace"]

    def new_session(self, workspace, **options):
        request = {"workspaceId": self.workspace(workspace)["workspaceId"], **options}
        return self.rpc("session/create", request=request)["sessionId"]

    def prompt(self, session_id, text):
        message = {"mode": "queue", "content": [{"type": "text", "text": text}]}
        request = {"requestId": str(uuid4()), "sessionId": session_id, **message}
        self.rpc("session/prompt", request=request)

    def finished(self, session_id, turns=1):
        """Wait for a session to end so many turns, and give what dsh knows of it."""

        def idle():
            session = self.sessions()[session_id]
            return session["sessionStats"]["turns"] >= turns and not session["running"] and session

        return eventually(idle)

    def successor_of(self, session_id):
        def successor():
            state = self.api(f"migrate-on-429/state?sessionId={session_id}")["bySession"]
            return not state[session_id]["migrating"] and state[session_id]["migratedTo"]

        return eventually(successor)

    def slow_summaries(self, seconds):
        """Keep a `LONG` task's migration under way for so long. A short one needs no summary."""
        self.save("migrate-on-429", handoffBudgetBytes=3000)
        self.provider.latency = lambda call: 0 if call.working else seconds

    def migrate(self, session_id):
        """Migrate by hand once the session is idle, and give the successor once that is idle."""
        self.finished(session_id)
        eventually(
            lambda: self.request("migrate-on-429/migrate-now", {"sessionId": session_id})[0] == 200
        )
        successor = self.successor_of(session_id)
        self.finished(successor)
        return successor

    def saved(self, name):
        path = self.machine.home / f"{name}.json"
        return json.loads(path.read_bytes()) if path.exists() else {}
