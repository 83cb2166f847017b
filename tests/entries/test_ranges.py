import pytest
from hypothesis import given
from hypothesis import strategies as st
from packaging.specifiers import SpecifierSet

from envaudit.knowledge.entries.ranges import contains, parse_range


@pytest.mark.parametrize(
    ("wanted", "version", "inside"),
    [
        (">=2.2,<2.4", "2.3.1+cu121", True),
        (">=2.2,<2.4", "2.4.0", False),
        (">=2.2", "2.10.0", True),
        ("==2.1", "2.10.0", False),
        ("==12.*", "12.4.131", True),
        ("11.11.x", "11.11.3.6", True),
        ("11.11.x", "11.10.3", False),
        ("2.1+", "2.6.0", True),
        ("~=2.1.1", "2.1.2", True),
        ("~=2.1.1", "2.2.0", False),
        ("<=2.3.*", "2.3.1", True),
        (">=v1.0", "1.0", True),
        ("<550.40.07", "550.54.14", False),
        ("==2.1.0", "2.1.0.post301", True),
        ("==2.26.2,!=2.26.2.post1", "2.26.2.post1", False),
        ("==2.5.0", "2.5", None),
        (">=9.8,<9.15", "9", None),
        ("<550.40.07", "550", None),
        ("<550.40.07", "535", True),
        ("==2.5.0", "2.5.0a0+e000cf0", None),
        (">=2.2,<2.4", "2.2.0.dev20231101", None),
        (">=2.2,<2.4", "2.3.0.dev20240201", True),
        (">=2.2,<2.4", "2.4.0.dev20240501", False),
        (">=2.2", "unknown", None),
    ],
)
def test_contains(wanted, version, inside):
    assert contains(wanted, version) is inside


@pytest.mark.parametrize(
    "text", ["", "any", ">=any", "humble", ">=2023-01", "HTTP/1.1+", ">=F1", ">=2,", "~=2", "1.x.2"]
)
def test_what_is_no_range_is_refused(text):
    assert parse_range(text) is None


releases = st.tuples(*[st.integers(0, 11)] * 3).map(lambda parts: ".".join(map(str, parts)))
clauses = st.tuples(st.sampled_from([">=", "<=", ">", "<", "==", "!=", "~="]), releases).map("".join)


@given(st.lists(clauses, min_size=1, max_size=2).map(",".join), releases)
def test_whole_releases_are_judged_as_packaging_does(wanted, version):
    assert contains(wanted, version) is SpecifierSet(wanted).contains(version)
