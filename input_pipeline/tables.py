"""Rows of cells from a text file, however they are separated."""

import csv
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from input_pipeline.files import File
from input_pipeline.text import MAX_NUMBER, read_text, shorten, to_numbers
from pedcore.errors import UserError

_NUMBER = re.compile(r"\s*[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?\s*|nan|-?inf", re.IGNORECASE)


@dataclass(frozen=True)
class Table:
    """A file's rows, without blank ones and comments.

    Attributes:
        file: where they come from.
        heading: the rows above the first one that holds numbers: titles and column names.
        rows: the others.
        lines: the line number of each of `rows`.
    """

    file: File
    heading: Sequence[list[str]]
    rows: Sequence[list[str]]
    lines: Sequence[int]

    def place(self, row: int) -> str:
        return f"{self.file}, line {self.lines[row]}"

    def require_columns(self, counts: Sequence[int], names: str) -> int:
        """The number of columns, which must be one of `counts` and the same in every row."""
        if self.heading and not self.rows:
            raise UserError(f"{self.file}: no rows of numbers; each line must be `{names}`")
        count = len(self.rows[0]) if self.rows else counts[0]
        for index, row in enumerate(self.rows):
            if len(row) != count or count not in counts:
                raise UserError(
                    f"{self.place(index)}: {len(row)} values, where each line must be `{names}`; "
                    "the file is cut off or of another kind"
                )
        return count

    def numbers(self, columns: Sequence[int]) -> np.ndarray:
        """[rows, columns], all finite."""
        try:
            cells = (
                float(row[column].replace(",", ".")) for row in self.rows for column in columns
            )
            numbers = np.fromiter(cells, np.float64).reshape(-1, len(columns))
            suspects = np.flatnonzero(~(np.abs(numbers).sum(axis=1) < MAX_NUMBER)).tolist()
        except (ValueError, IndexError):
            suspects = list(range(len(self.rows)))
        for index in suspects:  # One of them raises.
            row = self.rows[index]
            values = [row[column].replace(",", ".") for column in columns if column < len(row)]
            to_numbers(values, len(columns), self.place(index))
        return numbers

    def whole_numbers(self, column: int, what: str) -> np.ndarray:
        numbers = self.numbers([column])[:, 0]
        for index in np.flatnonzero(numbers % 1)[:1]:
            raise UserError(
                f"{self.place(index)}: the {what} is {shorten(self.rows[index][column])}, "
                "not a whole number; check the order of the columns"
            )
        return numbers.clip(-1e15, 1e15).astype(np.intp)


def read_table(file: File) -> Table:
    """Cells may be separated by semicolons, tabs, bars, commas or spaces."""
    numbered = [
        (number, line)
        for number, line in enumerate(read_text(file).splitlines(), 1)
        if line.strip(' \t,;|"') and line[0] not in "#%"
    ]
    rows = _split_cells([line for _, line in numbered], file)
    data = (index for index, row in enumerate(rows) if _is_data(row, len(rows[-1])))
    start = next(data, len(rows))
    return Table(file, rows[:start], rows[start:], [number for number, _ in numbered[start:]])


def _split_cells(lines: list[str], file: File) -> list[list[str]]:
    # A title may hold any mark, and a file name or a decimal number one or two.
    sample = max(lines[-3:], key=lambda line: sum(map(str.isdigit, line)), default="").strip()
    separator = next((mark for mark in ";\t|," if sample.count(mark) >= 4), None)
    if separator is None and len(sample.split()) < 4:
        separator = next((mark for mark in ";\t|," if mark in sample), None)
    if separator is None:
        return [line.split() for line in lines]
    try:
        trimmed = (line.rstrip(separator + " ") for line in lines)
        rows = list(csv.reader(trimmed, delimiter=separator, skipinitialspace=True))
    except csv.Error as error:
        raise UserError(f"{file}: not a table ({error}); check the file") from None
    if len(rows) != len(lines):
        raise UserError(f"{file}: a quotation mark is not closed on its line; correct it")
    return rows


def _is_data(row: list[str], width: int) -> bool:
    """As opposed to a title, which may hold a number or two. A damaged row counts as data."""
    numeric = [bool(_NUMBER.fullmatch(cell)) for cell in row]
    return sum(numeric) >= 3 or any(numeric[:1]) or (any(numeric) and len(row) == width)
