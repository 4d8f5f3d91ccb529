import pytest

from clearway import InvalidInputError
from clearway.files import read_rows

PLAIN = "key,note\na,é\nb,\n"


@pytest.fixture
def read(tmp_path):
    def read(data):
        (tmp_path / "rows").write_bytes(data if isinstance(data, bytes) else data.encode())
        return read_rows(tmp_path / "rows", ["key"])

    return read


@pytest.mark.parametrize(
    "data",
    [
        PLAIN,
        PLAIN.encode("utf-8-sig"),
        PLAIN.encode("utf-16"),
        PLAIN.encode("utf-16-be"),
        PLAIN.replace("\n", "\r\n"),
        PLAIN.replace("\n", "\r"),
        PLAIN.replace(",", ";"),
        PLAIN.replace(",", "\t"),
        'Report, 2026\n\n KEY , note,\n"a", é,\n,,\nb,,',
        '{"Key": "a", "note": "é"}\n\n{"key": "b", "note": ""}',
    ],
)
def test_ways_of_saving_the_same_rows(read, data):
    assert [row for _, row in read(data)] == [{"key": "a", "note": "é"}, {"key": "b", "note": ""}]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ("", "no header line names the columns key"),
        ("Title\nkey,note\na,b,c\n", "line 3 has 3 values"),
        ("key,note\na\n", "line 2 has 1 values"),
        ("key,KEY\n", "line 1 has the column 'key' twice"),
        ('key\n"a\n', "line 2 is not CSV"),
        (PLAIN.encode("cp1252"), "line 2 is not utf-8"),
        ('{"key": 1}\n{"key": \n', "line 2 is not JSON"),
        ('{"key": 1}\n{}\n', "line 2 lacks key"),
    ],
)
def test_what_is_ambiguous_is_refused_with_its_line(read, data, cause):
    with pytest.raises(InvalidInputError, match=cause):
        read(data)
