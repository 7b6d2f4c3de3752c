"""Read delimited text. Rows are indexed by their line in the file, for messages to name."""

from __future__ import annotations

import csv
import gzip
import re
from collections.abc import Collection, Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import IO

import pandas as pd

from curvemix.data.files import cells
from curvemix.data.wide import numbered_stems
from curvemix.errors import DataError

SAMPLE_ROWS = 200
SAMPLE_CELLS = 20_000
_TITLE_LINES = 20


def read_text(
    path: Path,
    *,
    separator: str | None,
    decimal: str | None,
    skip_rows: int,
    encoding: str,
    missing: Collection[str],
    ids: Collection[str],
) -> pd.DataFrame:
    """The table in a CSV or TSV file. `ids` are the curve columns of a long table."""
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    with opener(path, "rt", encoding=encoding) as file:
        (top, heading), (start, first) = _first_lines(file, skip_rows)
        separator = separator or _sniff(heading, top)
        header = [name.strip() for name in next(_split([heading], separator))]
        width = len(next(_split([first], separator)))
        if width == len(header) + 1 and heading[0] == first[0] == '"' and first[-2:-1] != separator:
            header.insert(0, "")  # R's write.table gives its row names no cell in the header
        filled = max(position for position, name in enumerate(header, 1) if name or position == 1)
        header += [""] * (width - len(header))

        count = min(SAMPLE_ROWS, SAMPLE_CELLS // len(header) + 1)
        sample = list(islice(_split(chain([first], file), separator), count))
        decimal = decimal or cells.decimal_mark(chain.from_iterable(sample))
        measured = _measured(header, sample, ids)

        def refuse_ragged() -> None:
            file.seek(0)
            rows = _split(islice(file, start - 1, None), separator)
            for line, row in enumerate(rows, start):
                ragged = len(row) < filled or any(cell.strip() for cell in row[filled:])
                if (ragged and any(cell.strip() for cell in row)) or len(row) > len(header):
                    advice = f" {cells.TITLE_ADVICE}" if line <= start + _TITLE_LINES else ""
                    raise DataError(
                        f"Line {line} has {len(row)} cell{'s' * (len(row) > 1)}, but the header in "
                        f"line {top} names {filled}. Correct or remove that line.{advice}"
                    )

        file.seek(0)
        try:
            body = pd.read_csv(
                _skip(file, start - 1),
                sep=separator,
                names=range(len(header)),
                dtype={at: object for at in range(len(header)) if at not in measured},
                decimal=decimal or ".",
                na_values=[*cells.MISSING, *missing],
                keep_default_na=False,
                skipinitialspace=True,
                skip_blank_lines=False,
                low_memory=False,
            )
        except pd.errors.ParserError:
            refuse_ragged()
            raise
        # pandas pads a short row in silence, so a gap in the last column calls for a count.
        if body[filled - 1].hasnans or body.iloc[:, filled:].notna().any(axis=None):
            refuse_ragged()
    body.index = pd.RangeIndex(start, start + len(body))
    return cells.tidy(body, header, decimal, missing)


def _skip(file: IO[str], lines: int) -> IO[str]:
    for _ in range(lines):
        file.readline()
    return file


def _split(lines: Iterable[str], separator: str) -> Iterator[list[str]]:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def _first_lines(file: IO[str], skip_rows: int) -> list[tuple[int, str]]:
    """The header and the first row of data, each with its line number."""
    lines = islice(enumerate(file, 1), skip_rows, None)
    found = list(islice((each for each in lines if each[1].strip(' ,;\t\n"')), 2))
    if len(found) < 2:
        raise DataError("The file has no rows of data under a header.")
    return found


def _sniff(heading: str, line: int) -> str:
    sniffer = csv.Sniffer()
    sniffer.preferred = ["\t", ";", ","]  # a name is likelier to hold a comma than the others
    try:
        return sniffer.sniff(heading, ",;\t").delimiter
    except csv.Error:
        raise DataError(
            f"Line {line} ({heading.strip()[:40]!r}) is not a header with commas, semicolons or "
            f"tabs. {cells.TITLE_ADVICE} For another separator, give separator=."
        ) from None


def _measured(header: list[str], sample: list[list[str]], ids: Collection[str]) -> set[int]:
    """The columns of measurements, which are parsed at once. The rest might be labels."""
    if not ids:
        names = set(chain.from_iterable(numbered_stems(header).values()))
        return {position for position, name in enumerate(header) if name in names}
    rows = [row for row in sample if len(row) == len(header)]
    return {
        position
        for position, column in enumerate(zip(*rows, strict=True))
        if header[position] not in ids
        and len(set(column)) > SAMPLE_ROWS // 4
        and not any(re.fullmatch(cells.CODE, cell.strip()) for cell in column)
    }
