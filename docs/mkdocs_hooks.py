"""MkDocs hooks that copy repository files into the site when a page links to them.

A link such as `../experiments/launch/slurm.sh` works on a repository host, but points outside the site.
"""

import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files, InclusionLevel
from mkdocs.structure.pages import Page
from mkdocs.utils import get_relative_url

RELATIVE_LINK = re.compile(r"\]\((?P<target>\.\./[^)#]+)(#[^)]*)?\)")


def on_files(files: Files, config: MkDocsConfig) -> Files:
    """Add every linked file outside `docs_dir` to the site."""
    for page_file in files.documentation_pages():
        for link in RELATIVE_LINK.finditer(page_file.content_string):
            path = _find_repository_file(link["target"], page_file, config)
            if path and not files.get_file_from_path(uri := _get_site_uri(path, config)):
                inclusion = InclusionLevel.NOT_IN_NAV
                files.append(File.generated(config, uri, abs_src_path=str(path), inclusion=inclusion))
    return files


def on_page_markdown(markdown: str, page: Page, config: MkDocsConfig, files: Files) -> str:
    """Point those links at the copies. A link to a missing file is left for MkDocs to report."""

    def rewrite_link(link: re.Match[str]) -> str:
        path = _find_repository_file(link["target"], page.file, config)
        return f"]({get_relative_url(_get_site_uri(path, config), page.file.src_uri)})" if path else link[0]

    return RELATIVE_LINK.sub(rewrite_link, markdown)


def _find_repository_file(target: str, page_file: File, config: MkDocsConfig) -> Path | None:
    """Return the file that `target` refers to, if it exists and is outside `docs_dir`."""
    docs_directory = Path(config.docs_dir).resolve()
    path = ((docs_directory / page_file.src_uri).parent / target).resolve()
    return path if path.is_file() and not path.is_relative_to(docs_directory) else None


def _get_site_uri(path: Path, config: MkDocsConfig) -> str:
    """Return the URI of the copy. Its suffix makes a browser display the file instead of downloading it."""
    return f"repository/{path.relative_to(Path(config.docs_dir).resolve().parent).as_posix()}.txt"
