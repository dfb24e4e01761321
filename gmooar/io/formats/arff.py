"""Read ARFF, the format of Weka and OpenML."""

import io
import itertools
import re
from collections.abc import Iterator

import arff
import pandas as pd

from gmooar.errors import InputError
from gmooar.io.cells import TEXT
from gmooar.io.formats.base import CELLS_A_CHUNK, Columns, check_shape, file_error

_RELATION = re.compile(r"(?i)@relation\s")
_OPENING = re.compile(r"(?i)(?<![^\r\n])[ \t]*+@relation\s[^\r\n]*+(?:\s|%[^\r\n]*+)*+@attribute\s")
_SEARCHED_CHARACTERS = 1_000_000
_ATTRIBUTE = re.compile(r"""(?i)\s*@attribute\s+('[^']*'|"[^"]*"|[^\s{]+)\s*(\w*)(.*)""")
# The library refuses dates, which our own reader then finds in the text, and cuts off an integer's decimals.
_READ_AS = {"date": "string", "integer": "numeric", "real": "numeric", "numeric": "numeric", "string": "string"}
_CAUSES = {
    arff.BadDataFormat: "it does not have one value for each attribute",
    arff.BadNominalValue: "it has a value that its attribute does not list",
    arff.BadNumericalValue: "a numeric attribute's value is no number",
    arff.BadAttributeType: "the attribute is not numeric, nominal, a string or a date",
    arff.BadAttributeName: "two attributes have that name",
}


def is_arff(text: str) -> bool:
    """Tell whether `text` has an ARFF header."""
    return bool(_OPENING.search(text, endpos=_SEARCHED_CHARACTERS))


def read_arff(text: str) -> Columns:
    """Read the `text` of an ARFF file.

    Raises:
        InputError: If a line cannot be read, or the table is past a limit.
    """
    line_number = 0

    def iterate_lines() -> Iterator[str]:
        nonlocal line_number
        for line in io.StringIO(text, newline=None):
            line_number += 1
            yield _simplify_declaration(line.strip())

    try:
        content = arff.load(iterate_lines(), return_type=arff.DENSE_GEN)
        types = {name: "float64" if kind == "NUMERIC" else TEXT for name, kind in content["attributes"]}
        check_shape(0, len(types))
        chunks, count = [pd.DataFrame(columns=list(types)).astype(types)], 0
        while rows := list(itertools.islice(content["data"], CELLS_A_CHUNK // len(types))):
            count += len(rows)
            check_shape(count, len(types))
            chunks.append(pd.DataFrame(rows, columns=list(types)).astype(types))
    except InputError:
        raise
    except (arff.ArffException, ValueError, LookupError, TypeError) as error:
        cause = _CAUSES.get(type(error), "it does not follow the format, or the file is cut off")
        raise file_error(f"line {line_number} of the ARFF file cannot be read: {cause}") from None
    return Columns(pd.concat(chunks))


def _simplify_declaration(line: str) -> str:
    """Rewrite a header line in a form that the library reads correctly, and return any other line as it is."""
    declared = _ATTRIBUTE.match(line)
    if declared:
        name, kind, rest = declared.groups()
        return f"@attribute {name} {_READ_AS.get(kind.lower(), kind + rest)}"
    return "@relation table" if _RELATION.match(line) else line
