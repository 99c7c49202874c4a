"""Fix the Swin Transformer of timm 0.4.12 from its source, and measure it before and after.

Works on two copies of the installed package, in build/demo. Then it captures torchvision's Swin
for any height and width. Run it with `make demo`.
"""

import json
import shlex
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import demo_sizes
from rich.console import Console
from rich.table import Table

FOLDER = Path(__file__).resolve().parents[1] / "build" / "demo"
SWIN = "timm/models/swin_transformer.py"
LAYERS = ["timm/models/layers/patch_embed.py", "timm/models/layers/drop.py"]
MODEL = (
    f"{SWIN}:SwinTransformer(img_size=32, patch_size=2, embed_dim=8, "
    "depths=[2, 2], num_heads=[2, 2], window_size=4)"
)
VERIFY = ["verify", MODEL, "--input", "2x3x32x32", "--target", "all", "--dynamic", "batch"]
COLOURS = {"ok": "green", "wrong": "bold red", "fails": "red"}

console = Console(highlight=False, markup=False)


def traceready(copy: str, *arguments: str, capture: bool = False) -> str:
    console.print(f"$ traceready {shlex.join(arguments)}", style="bold", soft_wrap=True)
    command = [sys.executable, "-m", "traceready", *arguments]
    output = subprocess.PIPE if capture else None
    done = subprocess.run(command, cwd=FOLDER / copy, stdout=output, text=True)
    if done.returncode not in (0, 1) or (capture and not done.stdout):
        sys.exit(f"the demo stopped: traceready {arguments[0]} exited with {done.returncode}")
    return done.stdout


def verify(copy: str, *more: str) -> dict:
    return json.loads(traceready(copy, *VERIFY, *more, "--output-format", "json", capture=True))


def table(before: dict, after: dict) -> Table:
    rows = Table("check", "before", "max error", "after", "max error")
    earlier = {result["name"]: result for result in before["results"]}
    for result in after["results"]:
        rows.add_row(result["name"], *cells(earlier.get(result["name"])), *cells(result))
    return rows


def cells(result: dict | None) -> tuple:
    if result is None:
        return "-", "-"
    verdict, error = result["verdict"], result["absolute_error"]
    styled = console.render_str(verdict, style=COLOURS.get(verdict, "yellow"))
    return styled, "-" if error is None else f"{error:.1e}"


def main() -> int:
    timm = find_spec("timm")
    if not timm or not timm.origin:
        sys.exit("the demo needs timm 0.4.12: run it with `make demo`")
    shutil.rmtree(FOLDER, ignore_errors=True)
    for copy in ("original", "fixed"):
        skip = shutil.ignore_patterns("__pycache__")
        shutil.copytree(Path(timm.origin).parent, FOLDER / copy / "timm", ignore=skip)

    console.rule("1. What blocks or corrupts capture")
    traceready("fixed", "check", SWIN, *LAYERS)
    console.rule("2. The fix")
    traceready("fixed", "fix", "--diff", SWIN, *LAYERS)
    traceready("fixed", "fix", "--output-format", "concise", SWIN, *LAYERS)
    console.rule("3. The proof: captured at batch 2, replayed at other batch sizes")
    before, after = verify("original"), verify("fixed", "--against", "../original")
    console.print(table(before, after))
    console.print("wrong: runs without an error and gives other values than the original does.")
    console.print(f"Measured on {after['device']} with torch {after['torch_version']}.")
    console.print(f"Both copies are in {FOLDER}.", soft_wrap=True)
    console.rule("4. A whole Swin from torchvision, at other heights and widths")
    is_right = demo_sizes.show(console)
    return 0 if after["ok"] and is_right else 1


if __name__ == "__main__":
    sys.exit(main())
