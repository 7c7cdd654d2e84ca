"""examples/browser, started by its one command and played in a real browser."""

import re
import signal
import subprocess
import sys
import time

import pytest

from tests.browser import browsing
from tests.processes import ROOT, free_port, wait_for


@pytest.mark.slow
def test_the_hunters_learn_while_the_page_is_open_and_go_on_without_their_learner(tmp_path):
    command = [sys.executable, ROOT / "examples/browser/play.py", "--no-browser", f"--port={free_port()}"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as game:
        try:
            with browsing(re.search(r"http\S+", game.stdout.readline())[0], tmp_path) as page:

                def shown(name):
                    time.sleep(0.1)  # Asking all the time would take the CPU from the game.
                    return page.evaluate(f"document.getElementById('{name}')?.textContent") or ""

                def number(name):
                    return int(re.sub(r"\D", "", shown(name)) or 0)

                assert 30 < wait_for(lambda: number("aim")) < 70
                page.evaluate("document.getElementById('speed').value = 10")
                wait_for(lambda: number("aim") >= 80)
                assert number("version") > 2 and shown("status") == "The hunters are learning."
                painted = "field.getContext('2d').getImageData(0, 0, 560, 560).data.some(Boolean)"
                assert page.evaluate(painted)

                game.send_signal(signal.SIGINT)
                assert game.wait(60) == 130
                wait_for(lambda: "keeps its steps" in shown("status"))
                steps = number("steps")
                wait_for(lambda: number("steps") > steps)
                assert page.exceptions == []
        finally:
            game.kill()
