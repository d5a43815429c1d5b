"""Opens a folder's pages in a headless Chromium, which can reach nothing but this machine."""

import functools
import http.server
import itertools
import json
import os
import subprocess
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

FLAGS = (
    "--headless",
    "--remote-debugging-pipe",
    "--no-first-run",
    "--disable-gpu",
    # All that it would fetch or announce unasked. Should more be added, no name resolves.
    "--disable-background-networking",
    "--disable-breakpad",
    "--disable-component-update",
    "--disable-default-apps",
    "--disable-domain-reliability",
    "--disable-extensions",
    "--disable-features=MediaRouter,NetworkTimeServiceQuerying,OptimizationHints",
    "--disable-sync",
    "--no-pings",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
)
# Chromium's sandbox does not serve root, so root runs it as this user and group.
NOBODY = 65534


class _Files(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *_: Any, **__: Any) -> None:
        pass


class Page:
    """A tab, driven through Chromium's DevTools protocol."""

    def __init__(self, commands: IO[bytes], replies: IO[bytes], origin: str) -> None:
        self._commands, self._replies, self._origin = commands, replies, origin
        self._numbers = itertools.count(1)
        self._unread = b""
        self._session: dict[str, str] = {}
        target = self.send("Target.createTarget", url="about:blank")
        self._session = self.send("Target.attachToTarget", **target, flatten=True)
        self.send("Page.enable")

    def _receive(self, key: str, value: object) -> dict[str, Any]:
        while True:
            while b"\0" not in self._unread:
                if not (more := self._replies.read(1 << 20)):
                    raise RuntimeError("Chromium has exited")
                self._unread += more
            text, _, self._unread = self._unread.partition(b"\0")
            message: dict[str, Any] = json.loads(text)
            if message.get(key) == value:
                return message

    def send(self, method: str, **parameters: Any) -> Any:
        number = next(self._numbers)
        command = {"id": number, "method": method, "params": parameters, **self._session}
        self._commands.write(json.dumps(command).encode() + b"\0")
        self._commands.flush()
        reply = self._receive("id", number)
        if "error" in reply:
            raise RuntimeError(f"{method}: {reply['error']}")
        return reply["result"]

    def go(self, path: str) -> None:
        self.send("Page.navigate", url=f"{self._origin}/{path}")
        self._receive("method", "Page.loadEventFired")

    def evaluate(self, script: str) -> Any:
        """The value of the script's last expression, or what that promises."""
        reply = self.send(
            "Runtime.evaluate", expression=script, awaitPromise=True, returnByValue=True
        )
        if "exceptionDetails" in reply:
            raise RuntimeError(reply["result"].get("description", reply))
        return reply["result"].get("value")


@contextmanager
def open_browser(folder: Path) -> Iterator[Page]:
    """Serves `folder` on the loopback interface."""
    with ExitStack() as stack:
        handler = functools.partial(_Files, directory=folder)
        server = stack.enter_context(http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler))
        threading.Thread(target=server.serve_forever, daemon=True).start()
        stack.callback(server.shutdown)
        home = stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
        user = NOBODY if os.geteuid() == 0 else None
        os.chown(home, user or -1, user or -1)
        # The protocol goes through the descriptors 3 and 4.
        command = 'exec chromium "$@" 3<&0 4>&1 </dev/null >/dev/null'
        process = subprocess.Popen(
            ["sh", "-c", command, "sh", *FLAGS, f"--user-data-dir={home}"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=stack.enter_context(tempfile.TemporaryFile()),
            bufsize=0,
            cwd=home,
            env={"PATH": os.environ["PATH"], "HOME": home},
            user=user,
            group=user,
        )
        stack.enter_context(process)  # It exits once its pipe is closed.
        assert process.stdin and process.stdout
        yield Page(process.stdin, process.stdout, f"http://127.0.0.1:{server.server_port}")
