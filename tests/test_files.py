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
        "\ufeffkey,note\na,é\n\ufeffkey,note\nb,\n",
        ",key,note\n0,a,é\n1,b,\n",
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
        ('key\n"a\nb\nc\n', "line 2 is not CSV"),
        ("Title\nname;note\na;b\n", "line 2 has 'name, note'"),
        ("key,note,\na,b,c\n", "line 2 has 3 values"),
        ("key,,note\na,b,c\n", "line 2 has a value in column 2, which has no name"),
        (PLAIN.replace("\n", "\r").encode("cp1252"), "line 2 is not utf-8"),
        ("key,n\na,1\nb,2\nTotal,3\n\n", "line 4 looks like a total"),
        ('// Exported today\n{"key": 1}', "line 1 is not JSON"),
        (b"PK\x03\x04", "save it as CSV"),
        ('[\n{"key": 1}]', "JSON array"),
        ('{"key": 1, "key": 2}', "line 1 has the key 'key' twice"),
        (PLAIN.encode("cp1252"), "line 2 is not utf-8"),
        ('{"key": 1}\n{"key": \n', "line 2 is not JSON"),
        ('{"key": 1}\n{}\n', "line 2 lacks key"),
    ],
)
def test_what_is_ambiguous_is_refused_with_its_line(read, data, cause):
    with pytest.raises(InvalidInputError, match=cause):
        read(data)


def test_optional_columns_get_the_callers_spelling_and_rows_their_first_line(tmp_path):
    (tmp_path / "rows").write_text('Key,dueDate,Other One\na,"x\ny",1\nb,z,2\n')
    assert read_rows(tmp_path / "rows", ["key"], optional=["due_date", "absent"]) == [
        (2, {"key": "a", "due_date": "x\ny", "Other One": "1"}),
        (4, {"key": "b", "due_date": "z", "Other One": "2"}),
    ]
