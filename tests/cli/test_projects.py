"""What `fix` does about the other files of a project: their hazards, and their shared helpers."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.sampled

LAYER = """\
import torch
from torch import nn


class Stem(nn.Module):
    def __init__(self):
        super().__init__()
        self.gain = torch.tensor([0.5, 2.0])

    def forward(self, x):
        return (x - torch.tensor([0.25, 0.75])) * self.gain
"""
SQUARE = """\
import math

import torch
from torch import nn


class Square(nn.Module):
    def forward(self, x):
        side = int(math.sqrt(x.shape[1]))
        return x.reshape(-1, side, side) + torch.ones(())
"""
HAZARDS = {
    "meta": "def load(build):\n    with torch.device('meta'):\n        return build()\n",
    "to_empty": "def load(model):\n    return model.to_empty(device='cpu')\n",
    "buffers": "def zero(model):\n    for one in model.buffers():\n        one.zero_()\n",
    "type": "def cast(model):\n    model.type(torch.float16)\n",
    "pretrained": "from transformers import BertModel\n\n\nclass Mine(BertModel):\n    pass\n",
}


def printed(code):
    done = subprocess.run([sys.executable, "-B", "-c", code], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


@pytest.mark.parametrize("hazard", HAZARDS)
def test_a_hazard_anywhere_in_the_project_makes_a_new_buffer_unsafe(work, hazard):
    path = work.write("src/acme/vision/stem.py", LAYER)
    work.write("tools/loading.py", HAZARDS[hazard])
    assert work.run("fix", "src").status == 1
    assert path.read_text() == LAYER


def test_a_hazard_in_a_notebook_counts(work):
    path = work.write("stem.py", LAYER)
    cell = {"cell_type": "code", "source": ['with torch.device("meta"):\n', "    pass"]}
    work.write("try.ipynb", json.dumps({"cells": [cell]}))
    work.run("fix", "stem.py")
    assert path.read_text() == LAYER


def test_an_attribute_that_another_file_assigns_stays_an_attribute(work):
    work.write("stem.py", LAYER)
    work.write("factory.py", "import stem\n\nbuild = getattr(stem, 'stem'.title())\n")
    work.write("tune.py", "from factory import build\n\nmodel = build()\nmodel.gain = 0.5\n")
    work.run("fix")
    assert printed("import tune; print(tune.model.gain)") == "0.5"


def test_what_only_looks_like_a_hazard_does_not_stop_a_buffer(work):
    path = work.write("models/stem.py", LAYER)
    work.write("data.py", "from transformers import AutoTokenizer\n\nROW = {'meta': 1}['meta']\n")
    assert work.run("fix").status == 0
    assert path.read_text().count("register_buffer") == 2


@pytest.mark.parametrize("is_joined", [True, False])
def test_among_loose_files_only_those_that_imports_join_count(work, is_joined):
    Path(".git").rmdir()
    path = work.write("stem.py", LAYER)
    work.write("loading.py", HAZARDS["meta"])
    work.write("train.py", "import stem\n" + "import loading\n" * is_joined)
    work.run("fix", "stem.py")
    assert ("register_buffer" not in path.read_text()) == is_joined


@pytest.mark.parametrize(
    "change",
    ["setattr(net, key, 4.0)", "vars(net)[key] = 4.0", "net.__dict__.update({key: 4.0})"],
)
def test_a_global_that_is_set_by_name_stays_a_global(work, change):
    model = "class Net(nn.Module):\n    def forward(self, x):\n        return x / SCALE\n"
    work.write("model.py", f"from torch import nn\n\nSCALE = 1.0\n\n\n{model}")
    work.write("sweep.py", f"import model as net\n\nkey = 'scale'.upper()\n{change}\n")
    work.run("fix", "--target", "all")
    assert printed("import sweep; print(sweep.net.Net()(2.0))") == "0.5"


def test_no_new_import_reaches_a_script_through_a_star(work):
    body = "def forward(self, x, n=None):\n        return nn.Softmax(0)(x) if n is None else x\n"
    path = work.write("model.py", f"from torch import nn\n\n\nclass Net(nn.Module):\n    {body}")
    work.write("zoo.py", "from model import *\n")
    work.write("script.py", "F, Optional = 1, 2\nfrom zoo import *\n")
    work.run("fix", "--target", "all")
    assert "Optional[" in path.read_text() and "softmax" in path.read_text()
    assert printed("import script; print(script.F, script.Optional)") == "1 2"


@pytest.fixture
def package(work):
    for name in ("shop/__init__.py", "shop/deep/__init__.py"):
        work.write(name, "")
    work.write("train.py", "import shop.a\n")
    return [work.write(name, SQUARE) for name in ("shop/a.py", "shop/b.py", "shop/deep/c.py")]


CAPTURED = """
import torch, shop.a, shop.deep.c
for model in shop.a.Square(), shop.deep.c.Square():
    print(*torch.fx.symbolic_trace(model)(torch.ones(2, 9)).shape)
    axes = ({1: torch.export.Dim.DYNAMIC},)
    graph = torch.export.export(model, (torch.ones(2, 4),), dynamic_shapes=axes).module()
    print(*graph(torch.ones(2, 9)).shape)
"""


def test_a_package_gets_one_copy_of_a_helper(work, package):
    for path in package:  # As a hook names them.
        assert work.run("fix", str(path)).status == 0
    holders = [path.as_posix() for path in Path().rglob("*.py") if "def _size" in path.read_text()]
    assert holders == ["shop/_capture_helpers.py"]
    assert "import math" not in package[0].read_text()
    assert printed(CAPTURED).split("\n") == ["2 3 3"] * 4
    assert work.run("fix", "--diff").out == ""


def test_a_helper_holds_what_the_targets_need_and_grows_with_them(work, package):
    work.run("fix", "--target", "export")
    helpers = Path("shop/_capture_helpers.py")
    assert "is_tracing" not in helpers.read_text() and "wrap" not in helpers.read_text()
    assert work.run("check", "--target", "export").status == 0
    assert "partial-helper" in work.run("check", "--target", "trace").out
    assert "partial-helper" in work.run("check", "--target", "trace", "shop/a.py").out
    assert work.run("fix", "--target", "trace").status == 0
    assert "is_tracing" in helpers.read_text() and "SymInt" in helpers.read_text()


def test_the_diff_creates_the_module(work, package):
    patch = work.run("fix", "--diff").out
    assert not Path("shop/_capture_helpers.py").exists()
    subprocess.run(["git", "apply"], input=patch, text=True, check=True)
    assert work.run("fix", "--diff").out == ""
    assert printed("import torch, shop.a; print(shop.a.Square()(torch.ones(1, 4)).dim())") == "3"


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("shop/a.py", f'{SQUARE}\n\nif __name__ == "__main__":\n    pass\n'),
        ("shop/train.py", "from a import Square\n"),
    ],
)
def test_a_file_that_is_used_by_itself_keeps_its_own_helpers(work, package, name, text):
    work.write(name, text)
    work.run("fix")
    assert printed("import runpy; print('_size_int' in runpy.run_path('shop/a.py'))") == "True"


def test_a_subpackage_that_is_imported_by_its_own_name_gets_its_own_module(work, package):
    work.write("shop/train.py", "from deep.c import Square\n")
    work.run("fix")
    code = "import sys; sys.path[0] = 'shop'; import deep.c; print(deep.c._size_int(2.5))"
    assert printed(code) == "2"


@pytest.mark.parametrize(
    ("script", "start", "module"),
    [
        ("", "src", "lib.net"),
        ("import importlib, sys\n\nsys.path.append('src/lib')\n", "src/lib", "net"),
    ],
)
def test_a_stray_init_file_does_not_make_a_package(work, script, start, module):
    for name in ("src/__init__.py", "src/lib/__init__.py"):
        work.write(name, "")
    work.write("src/lib/net.py", SQUARE)
    work.write("run.py", script)
    work.run("fix")
    assert (
        printed(
            f"import sys; sys.path[0] = {start!r}; import {module}; print({module}._size_int(2.5))"
        )
        == "2"
    )


def test_no_file_imports_a_helper_that_could_not_be_written(work, package):
    work.write("shop/_capture_helpers.py", "def _size_int(:\n")
    run = work.run("fix", "shop/a.py")
    assert (run.status, package[0].read_text()) == (2, SQUARE)
    assert "needs helpers in shop/_capture_helpers.py" in run.err


def test_verify_compares_a_package_that_has_just_got_the_module(work, package):
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for step in (["init", "-q"], ["add", "."], ["commit", "-qm", "start"]):
        subprocess.run([*git, *step], check=True)
    work.run("fix")
    options = ["--input", "2x16", "--target", "fx", "--against", "HEAD"]
    assert work.run("verify", "shop/a.py:Square", *options).status == 0


@pytest.mark.parametrize("limit", [60, 79, 120])
def test_new_code_keeps_to_the_line_length(work, limit):
    work.write("pyproject.toml", f"[tool.ruff]\nline-length = {limit}\n")
    paths = [work.write("stem.py", LAYER), work.write("square.py", SQUARE)]
    code = "import torch, stem; print(stem.Stem()(torch.ones(2)))"
    before = printed(code)
    work.run("fix")
    assert max(len(line) for path in paths for line in path.read_text().split("\n")) <= limit
    assert ("persistent=False)" in paths[0].read_text()) == (limit == 120)
    assert printed(code) == before
