"""CSV, TSV and space-separated tables, as programs and spreadsheets save them."""

import csv
import re
import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa

from hyperadapt.errors import InvalidInputError
from hyperadapt.formats import tables
from hyperadapt.formats.cells import DIGITS, LIST, NUMBER, TextColumn
from hyperadapt.formats.embeddings import Embeddings, Layout
from hyperadapt.spec.points import Floats

type Row = tuple[int, list[str]]  # a line number, and the cells

_DELIMITERS = "\t; ,|"  # ties go to the first: "0,1;0,2" has decimal commas
_SAMPLE_ROWS = 200
_BATCH_CELLS = 1 << 20
_MAY_BE_THOUSANDS = re.compile(r"[-+−]?[1-9]\d{0,2}[.,]\d{3}")
_SUMMARY = re.compile(r"(?i)((grand )?totals?|sum|mean|average):?")
_LONGEST_CELL = 1 << 24


def read(path: Path, layout: Layout) -> Embeddings:
    if layout.decimal not in (None, ".", ","):
        raise InvalidInputError(f'the decimal mark must be "." or ",", not {layout.decimal!r}')
    if layout.delimiter is not None and len(layout.delimiter) != 1:
        raise InvalidInputError(f"the delimiter must be one character, not {layout.delimiter!r}")
    csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_CELL))
    delimiter = layout.delimiter or max(_DELIMITERS, key=lambda d: _merit(path, layout, d))
    sample = list(islice(_rows(path, layout, delimiter), _SAMPLE_ROWS))
    shape = _Shape.of(sample)
    header, start = _find_header(sample, shape, layout.header)
    body = _body(islice(_rows(path, layout, delimiter), start, None), shape, header)

    lines: list[int] = []
    chunks: list[list[pa.Array]] = [[] for _ in range(shape.width)]
    while batch := list(islice(body, max(1, _BATCH_CELLS // shape.width))):
        lines += [line for line, _ in batch]
        last = batch[-1][1]
        for chunk, cells in zip(chunks, zip(*(row for _, row in batch), strict=True), strict=True):
            chunk.append(pa.array(cells, pa.string()))
    if not lines:
        raise InvalidInputError("it holds no vectors")

    if layout.header is None and not header and sample[start][1] == [str(len(lines) - 1), "2"]:
        raise InvalidInputError(
            f"line {lines[0]} could be a count of rows and a width, or a point: "
            "pass --skip-rows 1, or --no-header"
        )

    decimal = layout.decimal or _decimal_mark(sample[start:])
    given = header or [""] * shape.width
    unnamed = "column {}" if header else "{}"
    names = [name.strip() or unnamed.format(at) for at, name in enumerate(given, 1)]
    columns = [
        TextColumn(name, pa.chunked_array(chunk), lines, decimal)
        for name, chunk in zip(tables.distinct(names), chunks, strict=True)
    ]
    # Spreadsheets save columns that have neither a name nor a value.
    table = {
        column.name: column
        for column, name in zip(columns, given, strict=True)
        if name.strip() or column.kind != "other"
    }
    found = tables.split(table, layout, named=header is not None)
    if any(_SUMMARY.fullmatch(cell.strip()) for cell in last) and _ends_in_summary(found.vectors):
        warnings.warn(f"left out line {lines[-1]}, which sums up the others", stacklevel=3)
        ids, metadata = found.ids and found.ids[:-1], found.metadata and found.metadata[:-1]
        return Embeddings(found.vectors[:-1], ids, metadata)
    return found


def _ends_in_summary(vectors: Floats) -> bool:
    """Total may be a word like any other, so the arithmetic has to agree."""
    total = vectors[:-1].sum(axis=0)
    return len(vectors) > 2 and any(
        np.allclose(vectors[-1], summary, rtol=1e-3, atol=1e-3)
        for summary in (total, total / (len(vectors) - 1))
    )


def _rows(path: Path, layout: Layout, delimiter: str) -> Iterator[Row]:
    """The rows that are not blank."""
    with path.open(encoding=layout.encoding, newline="") as file:
        lines: Iterator[str] = islice(file, layout.skip_rows, None)
        if delimiter == " ":
            lines = (line.replace("\t", " ").strip(" \r\n") for line in lines)
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
        start = layout.skip_rows + 1
        try:
            for row in reader:
                if any(cell.strip() for cell in row):
                    yield start, row
                start = layout.skip_rows + reader.line_num + 1
        except csv.Error as error:
            raise InvalidInputError(
                f"line {start} has a stray quote ({error}). If quotes are part of the names, "
                "use --format word2vec"
            ) from None


def _is_numeric(cell: str) -> bool:
    return bool(NUMBER.fullmatch(cell.strip()) or LIST.fullmatch(cell.strip()))


def _merit(path: Path, layout: Layout, delimiter: str) -> tuple[int, int]:
    """How much of the text this delimiter turns into coordinates."""
    fractions: Counter[int] = Counter()  # by the width of the row, since only one can be right
    numbers = 0
    with suppress(InvalidInputError):
        for _, row in islice(_rows(path, layout, delimiter), _SAMPLE_ROWS // 2):
            if len(row) > 1 or LIST.fullmatch(row[0]):
                found = [cell.strip() for cell in row if _is_numeric(cell)]
                fractions[len(row)] += sum(
                    len(cell) for cell in found if not DIGITS.fullmatch(cell)
                )
                numbers += len(found)
    best = max(fractions.values(), default=0)
    return best, 0 if best else numbers


def _decimal_mark(sample: list[Row]) -> str:
    """Only numbers that can be read in one way have a say: 1,234 has none."""
    cells = (cell.strip() for _, row in sample for cell in row)
    marks = Counter(
        "".join(c for c in cells if NUMBER.fullmatch(c) and not _MAY_BE_THOUSANDS.fullmatch(c))
    )
    return "," if marks[","] > marks["."] else "."


@dataclass(frozen=True)
class _Shape:
    """What most rows of data look like."""

    width: int
    numeric: list[int]

    @classmethod
    def of(cls, sample: list[Row]) -> _Shape:
        rows = [row for _, row in sample if any(map(_is_numeric, row))]
        rows = [row for row in rows if not row[0].startswith("#")] or rows
        if not rows:
            raise InvalidInputError(
                "its first rows hold no numbers. Check --format, --delimiter and --encoding"
            )
        widths = Counter(map(len, rows))
        width = max(widths, key=lambda width: (widths[width], width))
        counts = Counter(
            at for row in rows if len(row) == width for at, c in enumerate(row) if _is_numeric(c)
        )
        return cls(width, sorted(at for at, count in counts.items() if 2 * count >= widths[width]))

    def numbers_in(self, row: list[str]) -> list[str]:
        return [row[at].strip() for at in self.numeric if at < len(row) and _is_numeric(row[at])]

    def fits(self, row: list[str]) -> bool:
        return len(row) >= self.width and not any(cell.strip() for cell in row[self.width :])

    def is_data(self, row: list[str]) -> bool:
        return self.fits(row) and 2 * len(self.numbers_in(row)) > len(self.numeric)

    def as_header(self, row: list[str]) -> list[str] | None:
        """The row as names: NumPy puts # before them, and R leaves out the first."""
        first = row[0].lstrip("# ")
        row = row[1:] if row[0].strip() == "#" and len(row) > self.width else [first, *row[1:]]
        row = ["", *row] if len(row) == self.width - 1 > 1 else row
        return row[: self.width] if self.fits(row) else None

    def counts_up(self, row: list[str]) -> bool:
        """pandas names its columns 0, 1, 2."""
        found = self.numbers_in(row)
        runs = ([str(start + at) for at in range(len(found))] for start in (0, 1))
        return len(found) > 1 and found in runs


def _find_header(
    sample: list[Row], shape: _Shape, expected: bool | None
) -> tuple[list[str] | None, int]:
    """The names, if there are any, and the first row of data. What lies above both is a title."""
    rows = [row for _, row in sample]
    first = next((at for at, row in enumerate(rows) if shape.is_data(row)), 0)
    if expected is not False:
        if shape.counts_up(rows[first]):
            if expected is None and len(shape.numbers_in(rows[first])) == 2:
                warnings.warn(
                    f"took line {sample[first][0]} as the header, though it could be a point. "
                    "Confirm or change it with --header or --no-header",
                    stacklevel=4,
                )
            return rows[first][: shape.width], first + 1
        for at in reversed(range(first)):
            names = shape.as_header(rows[at])
            # A spreadsheet pads a title with empty cells. An index column may have no name.
            full = names and all(names[column].strip() for column in shape.numeric if column)
            if names and full and not shape.numbers_in(names):
                return names, at + 1
        if expected:
            return shape.as_header(rows[0]) or rows[first][: shape.width], 1
    # A row with any coordinate is data, however damaged, and so is never dropped as a title.
    for at, row in enumerate(rows[:first]):
        if expected is False or (shape.numbers_in(row) and not row[0].startswith("#")):
            return None, at
        if len(row) > 1 and shape.fits(row):
            message = f"took line {sample[at][0]} ({row[0][:60]!r}) as a title: it has no numbers"
            warnings.warn(message, stacklevel=4)
    return None, first


def _body(rows: Iterator[Row], shape: _Shape, header: list[str] | None) -> Iterator[Row]:
    for line, row in rows:
        repeats_header = row == header and not shape.is_data(row)
        if repeats_header or (row[0].startswith("#") and not shape.is_data(row) and _remark(row)):
            continue
        if len(row) != shape.width and not shape.fits(row):
            raise InvalidInputError(
                f"line {line} has {len(row)} cells, where most have {shape.width}: it starts with "
                f"{row[0][:60]!r}. Quote names that hold the delimiter; skip a title with "
                "--skip-rows"
            )
        yield line, row[: shape.width]


def _remark(row: list[str]) -> bool:
    """A comment, and not a damaged row whose id is a hashtag."""
    return row[0].rstrip("#") == "" or row[0].startswith("# ") or not any(map(_is_numeric, row))
