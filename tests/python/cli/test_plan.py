"""`tencast plan`, on tables as people save them."""

import pytest

TABLE = "id,lower,upper,size\na,0,2,3\nb,1,3,5\nc,2,4,3\n"
PLACED = "id,lower,upper,size,offset\na,0,2,3,5\nb,1,3,5,0\nc,2,4,3,5\n"


@pytest.fixture
def plan(cli, tmp_path):
    def run(content, status=0):
        (tmp_path / "t.csv").write_bytes(content.encode() if isinstance(content, str) else content)
        return cli("plan", "t.csv", status=status)

    return run


@pytest.mark.parametrize(
    "content",
    [
        TABLE,
        TABLE.rstrip(),
        TABLE.replace("\n", "\r\n"),
        TABLE.replace("\n", "\r"),
        f"\n{TABLE},,,\n\n",
        TABLE.encode("utf-8-sig"),
        TABLE.encode("utf-16"),
        PLACED.replace("5\n", "9\n"),
    ],
)
def test_line_ends_and_encodings(plan, content):
    assert plan(content) == PLACED


def test_a_quotation_mark_inside_a_field_is_text(plan):
    rows = ['5" x,0,1,4', '6" y,1,2,4', '"a "","" b",2,3,4']
    placed = plan("\n".join(["id,lower,upper,size", *rows]))
    assert placed.splitlines()[1:] == [row + ",0" for row in rows]


@pytest.mark.parametrize("separator", ",;\t")
def test_columns_stay_as_they_were(plan, separator):
    rows = [["Size", "note", " upper", "id", "lower"], ['"4"', '"a,;\tb"', " 9", "x", "-1"]]
    lines = [separator.join(row) for row in rows]
    assert plan("\n".join(lines)) == f"{lines[0]}{separator}offset\n{lines[1]}{separator}0\n"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "empty"),
        ("id,lower,size\n", "no column 'upper'"),
        (TABLE + "d,0,1\n", "line 5: it has 3 fields"),
        (TABLE + "d,0,1,1.5\n", "line 5: 'size' is '1.5'"),
        (TABLE + "d,0,1,-1\n", "'size' is negative"),
        (TABLE + "d,2,1,1\n", "'upper' is below 'lower'"),
        (TABLE + '"d,0,1,1\n', "quotation never ends"),
        (TABLE + f"d,0,1,{2**62}\n", "past the limit"),
    ],
)
def test_a_bad_table_names_the_cause(plan, content, cause):
    assert cause in plan(content, status=1)
