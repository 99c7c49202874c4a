"""With this folder on PYTHONPATH, a process gets the simulated GPU as soon as it imports torch."""

import importlib.machinery
import sys
from pathlib import Path


class _AfterTorch:
    def find_spec(self, name, *_):
        if name not in ("torch", "simulated_cuda"):
            return None
        spec = importlib.machinery.PathFinder.find_spec(name)
        if spec:
            load = spec.loader.exec_module

            def load_and_install(module):
                load(module)
                stand_in = importlib.import_module("simulated_cuda")
                if hasattr(stand_in, "install"):  # Not yet, if it is what imports torch.
                    stand_in.install()

            spec.loader.exec_module = load_and_install
        return spec


sys.path.append(str(Path(__file__).parents[1]))
sys.meta_path.insert(0, _AfterTorch())
