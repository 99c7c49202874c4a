import json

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
        (json.dumps(notebook("x = 1", "x = 1\ndef f(:")), "a.ipynb:cell 3:2: syntax error"),
    ],
)
def test_a_broken_notebook_is_refused(work, content, message):
    path = work.write("a.ipynb", content)
    run = work.run("fix")
    assert (run.status, path.read_text()) == (2, content)
    assert message in run.err
