import pytest

LONG = "# " + "é" * 3000


@pytest.mark.parametrize(
    ("head", "encoding"),
    [
        (f"{LONG}\n", "utf-8"),
        (f"#{LONG}\n", "utf-8"),
        (f"# {'x' * 5000}\n# coding: latin-1\n# é\n", "latin-1"),
        ("#!python\r# coding: latin-1\r# é\r", "latin-1"),
        ("#\r#\r# coding: nonsense\r", "utf-8"),
    ],
    ids=["long line", "long line, shifted", "late cookie", "cookie after CR", "no cookie"],
)
def test_the_encoding_is_read_from_whole_lines(work, head, encoding):
    path = work.write("net.py", (head + work.model).encode(encoding))
    assert work.run("fix").status == 0
    assert path.read_bytes() == (head + work.fixed).encode(encoding)
