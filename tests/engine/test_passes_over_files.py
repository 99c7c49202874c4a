"""`fix` looks at a file again only if something that it relied on has changed."""

from traceready.batch.tasks import DraftProject, Task, perform
from traceready.engine import Selection
from traceready.files.discovery import File

HELPER = "def rows(x):\n    return x.view(len(x), -1)\n"
CALLER = """
from torch import nn
from .helper import rows

class Net(nn.Module):
    def {}(self, x):
        return {}(x)
"""


def test_a_neighbour_matters_as_far_as_it_was_asked(tmp_path):
    helper, net = tmp_path / "helper.py", tmp_path / "net.py"
    (tmp_path / "__init__.py").touch()
    helper.write_text(HELPER)
    net.write_text(CALLER.format("show", "rows"))
    result = perform(Task(File("helper.py", helper, Selection())), DraftProject({}), fixing=True)
    assert not result.findings and not result.fixed

    def is_outdated(text):
        return result.is_outdated({net}, DraftProject({net: text.encode()}))

    assert not is_outdated(CALLER.format("show", "rows") + "# A comment.\n")
    assert is_outdated(CALLER.format("forward", "rows"))
