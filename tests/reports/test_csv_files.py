import math

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reports.csv_files import read_csv, write_csv
from splits.errors import InputError
from splits.formulas import guard

TEXT = st.text("'=+-@\t\r\n\x00\", 1.ea\ufeff\u2028") | st.text() | st.sampled_from(["NA", "007"])


@settings(derandomize=True, max_examples=80, deadline=None)
@given(rows=st.lists(st.lists(TEXT, min_size=2, max_size=2), min_size=1, max_size=4))
def test_any_text_comes_back_exactly(tmp_path_factory, rows):
    path = tmp_path_factory.getbasetemp() / "round-trip.csv"
    write_csv(path, pd.DataFrame(rows[1:], columns=rows[0]))
    found = read_csv(path)
    assert [list(found.columns), *found.to_numpy().tolist()] == rows


@pytest.mark.parametrize("text", ["=1+1", "+A1", "-2+3", "@SUM(A1)", " =1", "\tx", "\rx", "'=1"])
def test_formulas_are_guarded(text):
    assert guard(text) == f"'{text}"


def test_numbers_are_untouched_and_undefined_is_empty(tmp_path):
    table = pd.DataFrame({"a": [-0.1, math.nan], "b": [-3, 4], "c": ["-1e-5", "=x"]})
    write_csv(tmp_path / "t.csv", table)
    assert (tmp_path / "t.csv").read_bytes() == b"a,b,c\n-0.1,-3,-1e-5\n,4,'=x\n"


@pytest.mark.parametrize("content", [b"", b"a,b\n1\n", b'a,b\n1,"2', b"a\n\xff\n"])
def test_damage_names_the_file(tmp_path, content):
    (tmp_path / "t.csv").write_bytes(content)
    with pytest.raises(InputError, match=r"t\.csv"):
        read_csv(tmp_path / "t.csv")
