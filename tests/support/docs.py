"""Reading the manual's code blocks, and running them."""

import os
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = ["README.md", *(path.relative_to(ROOT).as_posix() for path in sorted(ROOT.glob("docs/**/*.md")))]


def block(page, syntax, server=None):
    """All of a page's code in one language."""
    code = "\n".join(re.findall(rf"```{syntax}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL))
    assert code
    return code.replace("http://127.0.0.1:8050", server.address) if server else code


def run(program, code, folder=None):
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    result = subprocess.run(
        [*program, "-c", code], cwd=folder, env=environment, capture_output=True, text=True, timeout=400
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


def list_blocks(page):
    """The language and the code of each fenced block, also of one that is indented or names no language."""
    return re.findall(r"^ *```(\w*)\n(.*?)^ *```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)
