"""Write the first tutorial as a notebook: python docs/site/notebook.py"""

from pathlib import Path

import jupytext
import nbformat

PAGE = Path(__file__).parents[1] / "tutorials" / "figure.md"
_HEADER = """---
jupyter:
  kernelspec: {display_name: Python 3, language: python, name: python3}
---
"""


def convert() -> nbformat.NotebookNode:
    """Return the notebook. Under a Python kernel, the page's commands become `%%bash` cells."""
    notebook = jupytext.reads(_HEADER + PAGE.read_text(encoding="utf-8"), "md")
    for index, cell in enumerate(notebook.cells):
        cell.id = f"cell-{index}"
    return notebook


if __name__ == "__main__":
    nbformat.write(convert(), PAGE.with_suffix(".ipynb"))
