"""Pretrained models by name, through the libraries that publish them."""

from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from traceready.errors import TracereadyError


def package_for(source: str) -> str | None:
    """The package that `hf:` stands for, unless the user has a module of that name."""
    if source != "hf" or find_spec(source) or PathFinder.find_spec(source, [str(Path.cwd())]):
        return None
    if not find_spec("transformers"):
        raise TracereadyError("hf: needs a package that is not installed: pip install transformers")
    return "transformers"


def _from_transformers(library: Any, name: str, **options: Any) -> Any:
    """With the head that the checkpoint was saved with."""
    place = {key: options[key] for key in ("revision", "subfolder", "cache_dir") if key in options}
    saved = library.AutoConfig.from_pretrained(name, trust_remote_code=False, **place).architectures
    known = [getattr(library, cls) for cls in saved or () if hasattr(library, cls)]
    return [*known, library.AutoModel][0].from_pretrained(name, **options)


def _from_timm(library: Any, name: str, **options: Any) -> Any:
    return library.create_model(name, **{"pretrained": True} | options)


LOADERS = {"transformers": _from_transformers, "timm": _from_timm}
"""By package. Each takes the package, the model's name and the user's keyword arguments."""
