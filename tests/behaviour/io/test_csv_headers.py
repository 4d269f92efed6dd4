"""CSV with no header, with a header that is easy to mistake, and as Spark writes it."""

import pytest

import raypipe as rp
from raypipe.io.formats.csv import records
from tests.support.reading import in_process, outcome, saved  # noqa: F401

SPARK_PART = "part-00000-6e06633c-2fac-4453-9073-b688435ab516-c000.csv"


@pytest.fixture
def read(tmp_path):
    def read(content, name="in.csv", **options):
        return rp.read_csv(saved(tmp_path / name, content), **options)

    return read


@pytest.mark.parametrize(
    ("text", "names", "count"),
    [
        ("name,score,,\nann,absent,see note,\nbob,3,,\n", "name score column_3", 2),
        ("name,score,\nann,absent,ill\nbob,3,late\n", "name score column_3", 2),
        ("name,score,,\r\r\nann,absent,ill,\r\r\nbob,3,,\r\r\n", "name score column_3", 2),
        ("Exported,2024-01-31,,\na,b,c,d\nbob,3,x,y\n", "a b c d", 1),
        ("a,b,,\nann,absent,ill,x\nbob,3,late,y\n", "a b column_3 column_4", 2),
        ("Left,,Right,\na,b,c,d\n1,2,3,4\n", "a b c d", 1),
        ("country,2019,2020\nPeru,1.5,2.5\n", "country 2019 2020", 1),
        ("country,2019,2020\nPeru,1999,2400\nChad,7,2001\n", "country 2019 2020", 2),
        ("country,2020\nPeru,33000000\n", "country 2020", 1),
        ("2021,2020\n5,6\n", "2021 2020", 1),
        ("id,1,2\n7,5,6\n", "id 1 2", 1),
        ("place,1/22/20\nPeru,0\n", "place 1/22/20", 1),
        (",0,1\n0,5,6\n", "column_1 0 1", 1),
        ("0,1,2\n0.5,0.1,0.2\n", "0 1 2", 1),
        ("a,b\nx,y\na,b\nz,w\n", "a b", 3),
    ],
)
def test_headers_that_are_easy_to_mistake(read, text, names, count):
    rows = read(text).collect()
    assert (list(rows[0]), len(rows)) == (names.split(), count)


@pytest.mark.parametrize(
    "text",
    [
        "5.1,3.5,setosa\n4.9,3.0,setosa\n",
        "1,2,3\n4,5,6\n",
        "ann,3\n",
        "ann,1990\nbob,1985\n",
        "ann;1,5\nbob;2,5\n",
        "2024-01-31,a,true\n2024-02-01,b,false\n",
        "a,,?,1e-3\nb,2,3,4\n",
        "p,x,s\ne,x,s\ne,b,y\n",
        '1,"say \\"hi\\""\n2,"a \\"b\\""\n',
    ],
)
def test_a_first_row_of_data_is_never_lost(read, text):
    with pytest.raises(rp.SourceError, match=r"(?s)in\.csv:1 looks like data.*header=False"):
        read(text).collect(max_bad_files=1)
    assert read(text, header=False).count() == text.count("\n")
    assert read(text, header=True).count() == text.count("\n") - 1


@pytest.mark.parametrize("split_bytes", [None, 5])
def test_no_header(read, executor, split_bytes):
    text = "\ufeff1,a,\n\n2\n3,c,\n4,d,\n"
    with rp.options(split_bytes=split_bytes):
        result = outcome(read(text, header=False))
        named = outcome(read(text, header=["n", "x", "y"], schema={"n": str}))
    assert result.rows[0] == {"column_1": 1, "column_2": "a", "column_3": None}
    assert [row["n"] for row in named.rows] == ["1", "3", "4"]
    assert result.lines == named.lines == [3]


@pytest.mark.parametrize(
    "options",
    [{"header": 0}, {"header": "a"}, {"header": []}, {"header": ["a", "a"]}, {"escape": "^"}],
)
def test_unusable_options(read, options):
    with pytest.raises(rp.GraphError, match=f"{next(iter(options))}="):
        read("a\n", **options)


def test_a_float_halfway_between_two_spellings(read):
    rows = read("x\n0.8620071411132813\n0.8620071411132812\n").collect()
    assert rows == [{"x": 0.86200714111328125}] * 2
    assert read("x\n99999999999999.99\n").collect() == [{"x": "99999999999999.99"}]


# As Spark 4 wrote them.
SPARK = {
    r'"say \"hi\""': 'say "hi"',
    r"a\b": r"a\b",
    r'"a,b\\c"': r"a,b\c",
    "end\\": "end\\",
    r'"x,end\\"': "x,end\\",
    r'"\""': '"',
    r'"\\\""': r"\"",
    '""': "",
    '"two\nlines"': "two\nlines",
    r'"a\",\"b"': 'a","b',
    r"\\host": r"\\host",
}


@pytest.mark.parametrize("split_bytes", [None, 7, 1000])
@pytest.mark.parametrize("schema", [None, {"n": str, "t": str}])
def test_sparks_escapes_are_found_wherever_they_begin(read, split_bytes, schema, monkeypatch):
    monkeypatch.setattr(records, "READ_BYTES", 300)
    plain = 5 if split_bytes == 7 else 5000
    text = "n,t\n" + '1,"a,b"\n' * plain + "".join(f"1,{cell}\n" for cell in SPARK)
    rows = read(text, schema=schema).collect(split_bytes=split_bytes)
    assert [row["t"] for row in rows[plain:]] == list(SPARK.values())


@pytest.mark.parametrize("name", ["in.csv", SPARK_PART])
@pytest.mark.parametrize("value", ["C:\\dir\\", '{"a":"x\\"y\\\\z"}', "\\\\host\\share,"])
def test_backslashes_elsewhere_are_plain_text(read, name, value):
    cell = value.replace('"', '""')
    assert read(f'n,t\n1,"{cell}"\n2,x\n', name).collect()[0]["t"] == value


def test_where_both_ways_fit_the_option_or_sparks_name_decides(read):
    text = 'n,t\n1,"a,\\\\b"\n'
    for dataset in (read(text), read(text, SPARK_PART, escape='"')):
        assert dataset.collect()[0]["t"] == "a,\\\\b"
    for dataset in (read(text, SPARK_PART), read(text, escape="\\")):
        assert dataset.collect()[0]["t"] == "a,\\b"
