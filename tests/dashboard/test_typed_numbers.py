import pytest
from hypothesis import given
from hypothesis import strategies as st

from gmooar_dashboard.forms.numbers import (
    AmbiguousError,
    ParseError,
    parse_decimal,
    parse_decimals,
    parse_integer,
    parse_share,
)


@pytest.mark.parametrize(
    ("read", "text", "value"),
    [
        *((parse_decimal, text, 2.5) for text in ("2,5", " 2.5\u00a0", "+2,50", "25e-1", "\uff12.\uff15")),
        *((parse_decimal, text, 1234.5) for text in ("1,234.5", "1.234,5", "1 234,5", "1'234.5", "1234,500")),
        (parse_decimal, "0,125", 0.125),
        (parse_decimal, "\u22121.796", -1.796),
        (parse_decimal, "1.000.000", 1e6),
        *((parse_integer, text, 1000) for text in ("1000", "1,000", "1.000", "1\u202f000", "1e3", "1000.0")),
        *((parse_decimals, text, [0.5, 2]) for text in ("0.5,2", "0,5 2", "0,5; 2", "0,5, 2,", " 0.5 , 2")),
        (parse_decimals, "1,2,3", [1, 2, 3]),
        *((parse_share, text, 0.575) for text in ("57.5%", "57,5 %", "0.575")),
    ],
)
def test_a_number_is_read_however_it_is_spelt(read, text, value):
    assert read(text) == value


@pytest.mark.parametrize(
    ("read", "text"),
    [(parse_decimal, "1,796"), (parse_decimals, "2,5"), (parse_decimals, "1,000,000"), (parse_decimals, "1,000 2,000")],
)
def test_what_could_mean_two_things_is_refused(read, text):
    with pytest.raises(AmbiguousError, match=r"Type .* or "):
        read(text)


@pytest.mark.parametrize(
    ("read", "text"),
    [
        *((parse_decimal, text) for text in ("", "-", "nan", "1e999", "1_0", "2,5,1", "2 5", "1.2.3")),
        (parse_integer, "2,5"),
        *((parse_share, text) for text in ("85", "100%", "0", "%")),
        (parse_decimals, "1,,2"),
    ],
)
def test_what_is_no_number_is_refused(read, text):
    with pytest.raises(ParseError):
        read(text)


@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1))
def test_what_a_page_writes_is_read_back_exactly(values):
    assert parse_decimals(", ".join(map(str, values))) == values
