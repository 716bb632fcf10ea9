"""A MkDocs hook. The site is laid out as the repository is, so that one link serves in both."""

import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

_LINK = re.compile(r"\]\(([^)#:]+)[)#]")


def on_files(files: Files, config: MkDocsConfig) -> Files:
    """Return the theme's files, the README, the manual's pages, and all that those link to."""
    docs = Path(config.docs_dir)
    waiting, found = [docs.parent / "README.md", *docs.rglob("*.md")], set()
    while waiting:
        if (path := waiting.pop().resolve()).is_file() and path not in found:
            found.add(path)
            if path.suffix == ".md":
                links = _LINK.findall(path.read_text(encoding="utf-8"))
                waiting += [path.parent / link for link in links]
    places = str(docs.parent), config.site_dir, config.use_directory_urls
    own = [File(str(path.relative_to(docs.parent)), *places) for path in sorted(found)]
    return Files([*(file for file in files if file.src_dir != config.docs_dir), *own])
