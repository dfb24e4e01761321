import pytest
from hypothesis import given
from hypothesis import strategies as st

from gmooar_dashboard.forms.numbers import AmbiguousError, UnreadableError, decimal, several, whole


@pytest.mark.parametrize(
    ("read", "text", "value"),
    [
        *((decimal, text, 2.5) for text in ("2,5", " 2.5\u00a0", "+2,50", "25e-1", "\uff12.\uff15")),
        *((decimal, text, 1234.5) for text in ("1,234.5", "1.234,5", "1 234,5", "1'234.5", "1234,500")),
        (decimal, "0,125", 0.125),
        (decimal, "\u22121.796", -1.796),
        (decimal, "1.000.000", 1e6),
        *((whole, text, 1000) for text in ("1000", "1,000", "1.000", "1\u202f000", "1e3", "1000.0")),
        *((several, text, [0.5, 2]) for text in ("0.5,2", "0,5 2", "0,5; 2", "0,5, 2,", " 0.5 , 2")),
        (several, "1,2,3", [1, 2, 3]),
    ],
)
def test_a_number_is_read_however_it_is_spelt(read, text, value):
    assert read(text) == value


@pytest.mark.parametrize(
    ("read", "text"), [(decimal, "1,796"), (several, "2,5"), (several, "1,000,000"), (several, "1,000 2,000")]
)
def test_what_could_mean_two_things_is_refused(read, text):
    with pytest.raises(AmbiguousError, match=r"Type .* or "):
        read(text)


@pytest.mark.parametrize(
    ("read", "text"),
    [
        *((decimal, text) for text in ("", "-", "nan", "1e999", "1_0", "2,5,1", "2 5", "1.2.3")),
        (whole, "2,5"),
        (several, "1,,2"),
    ],
)
def test_what_is_no_number_is_refused(read, text):
    with pytest.raises(UnreadableError):
        read(text)


@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1))
def test_what_a_page_writes_is_read_back_exactly(values):
    assert several(", ".join(map(str, values))) == values
