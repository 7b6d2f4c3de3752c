"""Read a plain Markdown page as a notebook whose cells are its ```python blocks.

A block directly under the line ``<!-- not run -->`` is only shown.
"""

import re

from nbformat import NotebookNode
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook

_EXAMPLE = re.compile(r"(?<!<!-- not run -->\n)^```python\n(.*?)\n```$", re.DOTALL | re.MULTILINE)
_KERNEL = {"name": "python3", "display_name": "Python 3", "language": "python"}
# Only a block's value is shown, so a figure appears once. Progress bars would count as warnings.
_SET_UP = """\
%env TQDM_DISABLE=1
%matplotlib inline
import matplotlib.pyplot, pandas
matplotlib.pyplot.ioff()
pandas.set_option("display.max_rows", 12, "display.min_rows", 6, "display.precision", 3)
"""


def as_notebook(text: str) -> NotebookNode:
    cells = [
        new_code_cell(part) if position % 2 else new_markdown_cell(part)
        for position, part in enumerate(_EXAMPLE.split(text))
    ]
    if len(cells) > 1:
        cells.insert(1, new_code_cell(_SET_UP, metadata={"tags": ["remove-cell"]}))
    metadata = {"kernelspec": _KERNEL, "language_info": {"name": "python"}}
    return new_notebook(cells=cells, metadata=metadata)
