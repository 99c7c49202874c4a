import json
from textwrap import indent

import pytest

MAGICS = """\
%matplotlib inline
!echo it's (fine
files = !ls \\
    -l
torch.zeros?
if files:
    %time print(1)
text = '''
%s stays
'''
rest = (7
    % 2)"""

LAYOUTS = {
    "jupyter": lambda book: json.dumps(book, indent=1, ensure_ascii=False) + "\n",
    "windows": lambda book: "\ufeff" + json.dumps(book, indent=2).replace("\n", "\r\n"),
    "colab": lambda book: json.dumps(book, separators=(",", ":")).replace("<", "\\u003c"),
}


def notebook(*sources, split=True, language="python"):
    output = {"output_type": "stream", "text": ['"source": ["int(x.shape[1] / 2)"] é'], "n": 1e-7}
    cells = [{"cell_type": "markdown", "metadata": {}, "source": ["int(x.shape[1] / 2)"]}]
    for source in sources:
        lines = source.splitlines(keepends=True) if split else source
        cells.append({"cell_type": "code", "outputs": [output], "source": lines})
    return {"cells": cells, "metadata": {"kernelspec": {"language": language}}, "nbformat": 4}


def cells(model):
    imports, definition = model.split("\n\n\n")
    return "%%bash\nfor f in *; do :; done", imports, MAGICS, "", f"%%time\n# a < b\n{definition}"


@pytest.mark.parametrize("split", [True, False], ids=["lines", "string"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_only_the_fixed_source_changes(work, layout, split):
    path = work.write("a.ipynb", LAYOUTS[layout](notebook(*cells(work.model), split=split)))
    run = work.run("fix")
    assert run.status == 0, run.err
    assert path.read_bytes().decode() == LAYOUTS[layout](notebook(*cells(work.fixed), split=split))


def test_findings_name_the_cell_and_its_line(work):
    work.write("a.ipynb", json.dumps(notebook(*cells(work.model))))
    assert [(one["cell"], one["line"]) for one in work.findings()] == [(6, 5), (6, 6)]
    assert work.run("check").out.startswith("a.ipynb:cell 6:5:16: shape-int-cast")


def test_a_needed_import_joins_the_others(work):
    definition = work.fixed.split("\n\n\n")[1].replace("half =", "assert x.shape[1] > 1; half =")
    path = work.write("a.ipynb", json.dumps(notebook("from torch import nn", definition)))
    assert work.run("fix").status == 0
    _, imports, fixed = ("".join(cell["source"]) for cell in json.loads(path.read_text())["cells"])
    assert sorted(imports.split("\n")) == ["from torch import nn", "import torch"]
    assert "torch._assert(" in fixed


def test_an_import_that_a_magic_uses_is_kept(work):
    model = "import math\n" + work.model.replace("int(x", "math.floor(x")
    path = work.write("a.ipynb", json.dumps(notebook(model, "%timeit math.sqrt(2)")))
    assert work.run("fix").status == 0
    assert json.loads(path.read_text()) == notebook(
        "import math\n" + work.fixed, "%timeit math.sqrt(2)"
    )


def test_another_language_is_left_alone(work):
    work.write("a.ipynb", json.dumps(notebook("x <- function(a) {", language="R")))
    assert work.findings() == []


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"cells": [', "a.ipynb: is not a notebook: its JSON is broken"),
        ('{"worksheets": []}', "a.ipynb: is not a notebook in format 4"),
        ('{"cells": [{"cell_type": "code", "source": 3}]}', "is not a notebook in format 4"),
    ],
)
def test_a_broken_notebook_is_refused(work, content, message):
    path = work.write("a.ipynb", content)
    run = work.run("fix")
    assert (run.status, path.read_text()) == (2, content)
    assert message in run.err


def sources(path):
    return ["".join(cell["source"]) for cell in json.loads(path.read_text())["cells"][1:]]


@pytest.mark.parametrize(
    "cell",
    [
        "cp a b",
        "cd ..",
        "pip install 'a>=1' \\\n  b",
        "x = !ls",
        "a.b = %time f()",
        "d['k'], (e, f) = %time g(k=1)",
        "  x = 1\n  %time y = 2",
        " x = 1\ny = 2",
        "await f()\n!ls",
        "d['#'] = !ls",
        "x[0]?",
        "%%time?",
        "/print 1",
        ",print a b",
        ">>> for a in b:\n...     pass",
        "In [1]: x = 1",
        "\n  %%bash\n  echo 'a",
        "%%capture\n%%bash\nfor f in *; do :; done",
        "%%time\n    x = 1",
        "%%html\n<a class='x.if'>²</a>",
        "# why?\nx = 1  # a = !b\n!ls",
    ],
)
def test_an_odd_but_valid_cell_stops_nothing(work, cell):
    path = work.write("a.ipynb", json.dumps(notebook(cell, work.model, cell)))
    run = work.run("fix")
    assert (run.status, sources(path)) == (0, [cell, work.fixed, cell]), run.err


@pytest.mark.parametrize("magic", ["", "%time pass\n"])
def test_a_variable_with_the_name_of_a_command_is_python(work, magic):
    body = "run = x.shape[0]\n        run /= 2\n        half = int(run)"
    cell = magic + work.model.replace("half = int(x.shape[1] / 2)", body)
    path = work.write("a.ipynb", json.dumps(notebook(cell)))
    assert work.run("fix").status != 2
    assert "run /= 2\n" in sources(path)[0]
    assert "int(run)" in sources(path)[0]


@pytest.mark.parametrize(
    "spelled",
    [
        lambda code: indent(code, "  "),
        lambda code: indent(code, "\t", lambda line: True),
        lambda code: "%%time\n" + indent(code, "    "),
        lambda code: indent(code, "    ").replace("    from torch", "from torch"),
        lambda code: indent(code, ">>> ") + ">>> ",
    ],
    ids=["spaces", "tabs", "under a magic", "ragged", "prompts"],
)
def test_a_cell_keeps_its_margin(work, spelled):
    path = work.write("a.ipynb", json.dumps(notebook(spelled(work.model))))
    first = work.findings()[0]
    line = spelled(work.model).split("\n")[first["line"] - 1]
    assert line[first["column"] - 1 : first["end_column"] - 1] == "int(x.shape[1] / 2)"
    assert work.run("fix").status == 0
    assert sources(path) == [spelled(work.fixed)]


def test_a_new_line_gets_the_margin_of_its_cell(work):
    definition = work.fixed.split("\n\n\n")[1].replace("half =", "assert x.shape[1] > 1; half =")
    path = work.write("a.ipynb", json.dumps(notebook("  from torch import nn", definition)))
    assert work.run("fix").status == 0
    assert sorted(sources(path)[0].split("\n")) == ["  from torch import nn", "  import torch"]


@pytest.mark.parametrize("broken", ["x = 1\ndef f(:", "x = 1\n# traceready: cell", "x = 1\n'''"])
def test_a_cell_that_does_not_parse_is_an_error_and_the_others_are_fixed(work, broken):
    path = work.write("a.ipynb", json.dumps(notebook(broken, work.model)))
    assert "shape-int-cast" in work.run("check").out
    for command in ("fix", "check"):
        run = work.run(command)
        assert (run.status, sources(path)) == (2, [broken, work.fixed])
        assert "a.ipynb:cell 2:2: " in run.err
        assert "Passed over a part of 1 file." in run.err
        assert "Nothing" not in run.err


@pytest.mark.parametrize(
    "cell",
    [
        "def len(x):\n    return 2 +",
        "a, len = f(\n1 2",
        "from mine import len\n)",
        "from mine import (\n    other,\n    len,\n)\n)",
        "if a: len = f\n)",
        "for len in fs:",
        "%time len = f()",
        "%time from mine import len",
        "len = %time f()",
        "%%cython\ndef len(x): return 2",
    ],
)
def test_a_name_that_a_cell_passed_over_binds_is_not_the_builtin(work, cell):
    path = work.write("a.ipynb", json.dumps(notebook(cell, work.model)))
    work.run("fix")
    assert sources(path) == [cell, work.fixed.replace("x.shape[0]", "len(x)")]


@pytest.mark.parametrize(("magic", "is_constant"), [("%time f()", True), ("%store -r N", False)])
def test_a_magic_may_set_a_variable_that_it_names(work, magic, is_constant):
    model = work.fixed.replace("// 2", "// N")
    work.write("a.ipynb", json.dumps(notebook("N = 2", magic, model)))
    fixes = [finding["fix"] for finding in work.findings("--target", "script")]
    assert any(fixes) == is_constant


def test_an_import_that_a_broken_cell_uses_is_kept(work):
    model = "import math\n" + work.model.replace("int(x", "math.floor(x")
    path = work.write("a.ipynb", json.dumps(notebook(model, "math.sqrt(2")))
    work.run("fix")
    assert sources(path)[0] == "import math\n" + work.fixed
