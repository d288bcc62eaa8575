"""MkDocs hooks that add the pages from outside `docs`, and typeset formulas.

Links are written for the repository, where the same files are read, and adjusted here.
"""

import html
import re
from pathlib import Path
from typing import Any

from latex2mathml.converter import convert
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from nbconvert import MarkdownExporter

ROOT = Path(__file__).parents[2]
TOP_PAGES = {
    "README.md": "index.md",
    "CHANGELOG.md": "CHANGELOG.md",
    "CONTRIBUTING.md": "CONTRIBUTING.md",
}


def on_files(files: Files, config: MkDocsConfig) -> Files:
    found: dict[str, str | bytes] = {"LICENSE": (ROOT / "LICENSE").read_bytes()}
    found |= {page: (ROOT / name).read_text("utf-8") for name, page in TOP_PAGES.items()}
    for path in ROOT.glob("notebooks/*.ipynb"):
        page, resources = MarkdownExporter().from_filename(str(path), {"unique_key": path.stem})
        made = {f"{path.stem}.md": page, path.name: path.read_bytes(), **resources["outputs"]}
        made[f"{path.stem}.md"] += f"\n\n[Download this notebook](./{path.name})\n"
        found |= {f"notebooks/{name}": content for name, content in made.items()}
    for name, content in found.items():
        files.append(File.generated(config, name, content=content))
    return files


def on_page_markdown(markdown: str, page: Any, **_: Any) -> str:
    up = "../" * page.file.src_uri.count("/")
    markdown = re.sub(r"\]\((?:\.\./)?docs/", f"]({up}", markdown)
    markdown = re.sub(r"\]\(\.\./(?=CHANGELOG|CONTRIBUTING)", f"]({up}", markdown)
    return re.sub(r"\]\((?:\.\./)?(notebooks/[\w-]+)\.ipynb", rf"]({up}\1.md", markdown)


def on_page_content(content: str, **_: Any) -> str:
    """As MathML, which a browser shows with no script and no network."""

    def typeset(match: re.Match[str]) -> str:
        display = "block" if match["tag"] == "div" else "inline"
        mathml = convert(html.unescape(match["latex"]), display=display)
        # The converter marks these as letters, which get no space around them.
        mathml = mathml.replace("<mi>&#x0007E;</mi>", "<mo>&#x0223C;</mo>")
        return re.sub(
            r"<mi>([a-z]{2,})</mi>", r'<mo lspace="0.17em" rspace="0.17em">\1</mo>', mathml
        )

    formula = r'<(?P<tag>div|span) class="arithmatex">\\[\[(](?P<latex>.*?)\\[\])]</(?P=tag)>'
    return re.sub(formula, typeset, content, flags=re.DOTALL)
