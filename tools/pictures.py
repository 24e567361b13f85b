"""Make the manual's pictures again, from real runs of the examples.

usage: python tools/pictures.py [--no-screenshots] [FOLDER]

FOLDER is docs/pictures unless given. The screenshots need `chromium`. Each lies beside the page that it
shows, so that a test can tell when it is out of date.
"""

import argparse
import io
import os
import re
import subprocess
import sys
from pathlib import Path

from rich.console import Console
from rich.text import Text

ROOT = Path(__file__).resolve().parent.parent
# By name: the words after `samedevice run`, and the height of the screenshot.
PAGES = {
    "finding": (["examples/bug.py"], 1000),
    "profile": (["--profile", "examples/fixed.py"], 620),
}


def run(*words: str) -> str:
    """What a run prints to a terminal."""
    command = [sys.executable, "-m", "samedevice", "run", *words]
    environment = {name: value for name, value in os.environ.items() if not name.startswith("GITHUB_")}
    environment |= {"FORCE_COLOR": "1", "NO_COLOR": ""}
    return subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True).stderr


def draw_terminal(output: str, path: Path) -> None:
    """Draw the report, without the traceback that comes before it."""
    lines = Text.from_ansi(output).split()
    first = next(number for number, line in enumerate(lines) if line.plain.startswith("error["))
    console = Console(file=io.StringIO(), record=True, width=116)
    for line in lines[first:]:
        console.print(line)
    picture = console.export_svg(title="samedevice run examples/bug.py", unique_id="terminal")
    picture = re.sub(r"@font-face \{.*?\}", "", picture, flags=re.DOTALL)  # they are on another site
    path.write_text(picture, encoding="utf-8")


def take_screenshot(page: Path, height: int) -> None:
    flags = ["--headless", "--disable-gpu", "--disable-background-networking", "--hide-scrollbars"]
    flags += ["--no-sandbox"] * (os.geteuid() == 0)  # or it refuses root
    flags += [f"--window-size=1000,{height}", f"--screenshot={page.with_suffix('.png')}"]
    subprocess.run(["chromium", *flags, page.as_uri()], check=True, capture_output=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--no-screenshots", action="store_true")
    parser.add_argument("folder", nargs="?", type=Path, default=ROOT / "docs/pictures")
    options = parser.parse_args()
    for name, (words, height) in PAGES.items():
        page = options.folder.absolute() / f"{name}.html"
        output = run("--report", str(page), *words)
        if name == "finding":
            draw_terminal(output, page.with_name("terminal.svg"))
        if not options.no_screenshots:
            take_screenshot(page, height)


if __name__ == "__main__":
    main()
