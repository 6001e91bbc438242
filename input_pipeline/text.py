"""Text, JSON and numbers from label and result files, with errors that name the place."""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from input_pipeline.files import File, read_bytes
from pedcore.errors import UserError

# Beyond any coordinate or score, yet finite as a float32.
MAX_NUMBER = 1e38


def read_text(file: File, encoding: str = "utf-8-sig") -> str:
    try:
        text = read_bytes(file).decode(encoding)
    except UnicodeDecodeError as error:
        raise UserError(
            f"{file}: byte {error.start} is not UTF-8; save the file as UTF-8"
        ) from None
    if "\0" in text:
        raise UserError(f"{file}: UTF-16 or binary, not plain text; save the file as UTF-8")
    return text


def numbered_lines(file: File, encoding: str = "utf-8-sig") -> Iterator[tuple[str, str]]:
    """Each line that is not blank, stripped, after its place: ("FILE, line 3", text)."""
    name = str(file)
    for number, line in enumerate(read_text(file, encoding).splitlines(), 1):
        if line := line.strip():
            yield f"{name}, line {number}", line


def read_json(file: File) -> Any:
    return parse_json(read_text(file), str(file))


def parse_json(text: str, place: str) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        line = f", line {error.lineno}" if "\n" in text else ""
        raise UserError(
            f"{place}{line}, column {error.colno}: the JSON is cut off or broken ({error.msg}); "
            "write or download it again"
        ) from None
    except (RecursionError, ValueError) as error:
        raise UserError(f"{place}: cannot read the JSON ({error}); write it again") from None


def to_numbers(values: Iterable[Any], count: int, place: str) -> tuple[float, ...]:
    """Exactly `count` finite numbers, from texts or from JSON values."""
    try:
        numbers = tuple(map(float, values))
    except (TypeError, ValueError, OverflowError):
        numbers = ()
    if isinstance(values, str) or len(numbers) != count:
        wanted = "a number" if count == 1 else f"{count} numbers"
        raise UserError(f"{place}: expected {wanted}, found {shorten(values)}; correct it")
    if not sum(map(abs, numbers)) < MAX_NUMBER:
        raise UserError(f"{place}: NaN, infinite or huge value in {shorten(values)}; correct it")
    return numbers


@contextmanager
def expecting(what: str, place: object) -> Iterator[None]:
    """Blames the file, not the program, where its structure is not that of `what`."""
    try:
        yield
    except UserError:
        raise
    except KeyError as error:
        raise UserError(f"{place}: {error} is missing, which {what} must have; add it") from None
    except (AttributeError, IndexError, TypeError, ValueError) as error:
        raise UserError(f"{place}: not laid out as {what} ({error}); check the file") from None


def shorten(value: Any, length: int = 80) -> str:
    """A user's value as it goes into a one-line message."""
    text = repr(value)
    return text if len(text) <= length else text[: length - 3] + "..."
