"""Make docs/report.png from examples/log.jsonl, with the default guard.

python -m benchmarks.picture [PICTURE]
"""

import sys
import tempfile
from pathlib import Path

from benchmarks.page import chromium
from rag_attrib import cli

ROOT = Path(__file__).parents[1]


def main(picture=ROOT / "docs" / "report.png"):
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder) / "report.html"
        if code := cli.main(["check", str(ROOT / "examples" / "log.jsonl"), "--html", str(report)]):
            raise SystemExit(code)
        with chromium(1200, 600) as page:
            page.goto(f"{report.as_uri()}#answer=answer-1")
            page.screenshot(path=picture)


if __name__ == "__main__":
    main(*sys.argv[1:])
