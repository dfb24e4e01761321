"""Builds the manual as a site with search, in build/site: `make docs`.

The pages are copied in the repository's own layout, so that their links work as they do on GitHub. The README becomes
the home page, a linked source file becomes a page of code, and the navigation is read from docs/index.md.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import yaml

ROOT = Path(__file__).parents[1]
SITE = ROOT / "build/site"
_CODE_OR_LINK = re.compile(r"```.*?```|\]\((?P<target>[^)#:\s]+)(?=[#)])", re.DOTALL)
_LISTED_PAGE = re.compile(r"(?:- |## )\[(?P<title>.+?)\]\((?P<target>[^)#]+\.md)\)")

CONFIG = {
    "site_name": "gmooar",
    "use_directory_urls": False,
    "validation": {"invalid_links": True, "invalid_link_anchors": True},
    "theme": {
        "font": False,  # or browsers would fetch fonts from Google
        "features": ["content.code.copy", "navigation.footer", "navigation.sections", "search.highlight"],
        "palette": [
            {"media": "(prefers-color-scheme: light)", "scheme": "default"},
            {"media": "(prefers-color-scheme: dark)", "scheme": "slate"},
        ],
    },
    # Only the syntax that GitHub knows too.
    "markdown_extensions": ["tables", "pymdownx.highlight", "pymdownx.superfences", {"toc": {"permalink": True}}],
}


def read_navigation(index: Path, root: Path) -> list[dict[str, object]]:
    """Read the pages that `index` lists, under its headings. A listed README is a folder, and lists its own pages."""
    navigation: list[dict[str, object]] = []
    section = navigation
    for line in index.read_text(encoding="utf-8").splitlines():
        listed = _LISTED_PAGE.match(line)
        if listed:
            page = (index.parent / listed["target"]).resolve()
            entry = page.relative_to(root).as_posix()
            if page.name == "README.md":
                entry = [{"Overview": entry}, *read_navigation(page, root)]
            section.append({listed["title"]: entry})
        elif line.startswith("## "):
            section = []
            navigation.append({line.removeprefix("## "): section})
    return navigation


def render_source(source: Path, root: Path) -> str:
    """Write a page that shows a file, or all the source files of a folder."""
    files = [source]
    if source.is_dir():
        files = sorted(path for path in source.rglob("*") if path.suffix in (".py", ".toml"))
    blocks = [f"# `{source.relative_to(root).as_posix()}`"]
    for path in files:
        if path != source:
            blocks.append(f"## `{path.relative_to(source).as_posix()}`")
        blocks.append(f"````{path.suffix.lstrip('.')}\n{path.read_text(encoding='utf-8')}````")
    return "\n\n".join(blocks) + "\n"


def copy_page(page: Path, root: Path, folder: Path) -> None:
    """Copy a page into `folder`, with all that it links to."""
    copy = folder / page.relative_to(root)
    if copy.exists():
        return
    copy.parent.mkdir(parents=True, exist_ok=True)
    copy.touch()

    def follow(match: re.Match[str]) -> str:
        if not match["target"]:
            return match[0]
        target = (page.parent / match["target"]).resolve()
        if not target.exists():  # Zensical checks only links to pages
            sys.exit(f"{page.relative_to(root)} links to {match['target']}, which does not exist.")
        if target.suffix == ".md":
            copy_page(target, root, folder)
            return match[0]
        destination = folder / target.relative_to(root)
        destination.parent.mkdir(parents=True, exist_ok=True)
        if target.suffix in (".gif", ".png", ".svg"):
            shutil.copyfile(target, destination)
            return match[0]
        destination = destination.with_name(f"{destination.name}.md")
        destination.write_text(render_source(target, root), encoding="utf-8")
        return f"]({Path(os.path.relpath(destination, copy.parent)).as_posix()}"

    copy.write_text(_CODE_OR_LINK.sub(follow, page.read_text(encoding="utf-8")), encoding="utf-8")


def build(site: Path = SITE, root: Path = ROOT) -> None:
    """Build the manual of the repository `root` into the folder `site`, or exit if a link or an anchor is broken."""
    navigation = [{"Home": "README.md"}, {"Contents": "docs/index.md"}, *read_navigation(root / "docs/index.md", root)]
    with tempfile.TemporaryDirectory() as name:
        project = Path(name)
        for page in (root / "README.md", *sorted(root.glob("docs/**/*.md"))):
            copy_page(page, root, project / "docs")
        (project / "mkdocs.yml").write_text(yaml.safe_dump(CONFIG | {"nav": navigation}), encoding="utf-8")
        if subprocess.run([sys.executable, "-m", "zensical", "build", "--strict"], cwd=project).returncode:
            sys.exit("The site was not built.")
        shutil.rmtree(site, ignore_errors=True)
        shutil.copytree(project / "site", site)


if __name__ == "__main__":
    build()
    print("To read it: python3 -m http.server --bind 127.0.0.1 --directory build/site")
