"""Serves a game whose hunters learn to chase you, and the learner behind it: python examples/browser/play.py"""

import argparse
import contextlib
import http.server
import json
import socket
import sys
import tempfile
import threading
import time
import webbrowser
from pathlib import Path

from relayrl_core import main

HERE = Path(__file__).resolve().parent
FILES = {
    "/": (HERE / "index.html", "text/html"),
    "/page.mjs": (HERE / "page.mjs", "text/javascript"),
    "/game.mjs": (HERE / "game.mjs", "text/javascript"),
    "/relayrl.mjs": (HERE.parents[1] / "clients" / "js" / "relayrl.mjs", "text/javascript"),
}


def serve_page(learner_port: int) -> str:
    """Does what your own site would, on a free port and in the background. Returns the page's origin."""

    class Page(http.server.BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            if self.path == "/settings.json":
                body, kind = (
                    json.dumps({"learner": f"http://127.0.0.1:{learner_port}"}).encode(),
                    "application/json",
                )
            elif self.path in FILES:
                body, kind = FILES[self.path][0].read_bytes(), FILES[self.path][1]
            else:
                return self.send_error(404)
            self.send_response(200)
            self.send_header("Content-Type", f"{kind}; charset=utf-8")
            self.end_headers()
            self.wfile.write(body)
            return None

        def log_message(self, *_: object) -> None:
            """The learner's log is the one to read."""

    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Page)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return f"http://127.0.0.1:{server.server_port}"


def open_when_ready(page: str, learner_port: int) -> None:
    while True:
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", learner_port)):
            break
        time.sleep(0.1)
    webbrowser.open(page)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=8000, help="the learner's (default: 8000)")
    parser.add_argument(
        "--out", type=Path, help="a run's folder, to keep what the hunters learn and go on from it"
    )
    parser.add_argument("--no-browser", action="store_true", help="only print the page's address")
    arguments = parser.parse_args()

    origin = serve_page(arguments.port)
    print(f"The game is at {origin}/ until you press Ctrl-C.", flush=True)
    if not arguments.no_browser:
        threading.Thread(target=open_when_ready, args=(origin, arguments.port), daemon=True).start()
    with tempfile.TemporaryDirectory() as scratch:
        settings = {
            "run.out": str((arguments.out or Path(scratch, "run")).absolute()),
            "server.port": arguments.port,
            "server.allowed_origins": [origin],
        }
        flags = [f"--set={key}={json.dumps(value, ensure_ascii=False)}" for key, value in settings.items()]
        sys.exit(main(["serve", "http", str(HERE / "hunters.toml"), *flags]))
