"""A hook for MkDocs: it adds the pages that lie outside `docs`, and points links at their new places.

The Markdown links to files as they lie in the repository, so that it reads well there too.
"""

import posixpath
import re
from pathlib import Path
from typing import Any

from mkdocs.structure.files import File, Files

ROOT = Path(__file__).resolve().parent.parent

# By its path in the repository, the place of each such file on the site.
OUTSIDE = {
    "README.md": "index.md",
    "CONTRIBUTING.md": "contributing.md",
    "LICENSE": "LICENSE.txt",
    "src/samedevice/reports/report.schema.json": "report.schema.json",
    **{
        page.relative_to(ROOT).as_posix(): f"codes/{page.name}"
        for page in ROOT.glob("src/samedevice/model/pages/*.md")
    },
}
SOURCES = {place: source for source, place in OUTSIDE.items()}
RELATIVE_LINK = re.compile(r"(?<=\]\()[\w./-]+(?=(?:#[\w-]+)?\))")


def on_files(files: Files, config: Any) -> Files:
    for source, place in OUTSIDE.items():
        files.append(File.generated(config, place, abs_src_path=str(ROOT / source)))
    return files


def on_page_markdown(markdown: str, page: Any, **_others: Any) -> str:
    place = page.file.src_uri
    source_folder = posixpath.dirname(SOURCES.get(place, f"docs/{place}"))

    def on_site(link: re.Match[str]) -> str:
        target = posixpath.normpath(posixpath.join(source_folder, link[0]))
        return posixpath.relpath(
            OUTSIDE.get(target, target.removeprefix("docs/")), posixpath.dirname(place) or "."
        )

    return RELATIVE_LINK.sub(on_site, markdown)
