"""Reading the Markdown tables that the benchmarks print."""

import re


def numbers(cell):
    """Percentages as shares, and milliseconds as seconds."""
    found = re.findall(r"([+-]?\d[\d,]*\.?\d*(?:e[+-]\d+)?)(%| ms)?", cell)
    return [float(text.replace(",", "")) / {"": 1, "%": 100, " ms": 1000}[unit] for text, unit in found]


def rows(printed):
    """Every table's rows, as dictionaries by heading."""
    assert not re.search(r"\b(nan|inf)\b", printed)
    found = []
    for table in re.findall(r"(?:^\|.*\n)+", printed, re.MULTILINE):
        head, _, *body = (line[2:-2].split(" | ") for line in table.splitlines())
        head = [f"{name} again" if name in head[:place] else name for place, name in enumerate(head)]
        found += [dict(zip(head, row, strict=True)) for row in body]
    return found
