"""Importing a project's own modules from their recorded text, so that old code meets them as they were."""

import contextlib
import importlib.abc
import importlib.machinery
import sys
import threading
from collections.abc import Iterator, Mapping
from pathlib import Path
from types import ModuleType

_ONE_AT_A_TIME = threading.RLock()


class _TextFinder(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def __init__(self, texts: Mapping[str, str], root: Path) -> None:
        self.texts, self.root = texts, root
        self.packages = {".".join(name.split(".")[:n]) for name in texts for n in range(1, name.count(".") + 1)}

    def find_spec(self, name: str, path: object = None, target: object = None) -> importlib.machinery.ModuleSpec | None:
        if name not in self.texts and name not in self.packages:
            return None
        return importlib.machinery.ModuleSpec(name, self, is_package=name in self.packages)

    def exec_module(self, module: ModuleType) -> None:
        base = self.root.joinpath(*module.__name__.split("."))
        module.__file__ = str(base / "__init__.py" if module.__name__ in self.packages else base.with_suffix(".py"))
        exec(compile(self.texts.get(module.__name__, ""), module.__file__, "exec"), module.__dict__)


@contextlib.contextmanager
def importing_from_text(texts: Mapping[str, str], root: Path) -> Iterator[None]:
    """Afterwards the names are free again, for another project or another version of this one."""
    finder = _TextFinder(texts, root)
    names = {*texts, *finder.packages}
    with _ONE_AT_A_TIME:
        hidden = {name: sys.modules.pop(name) for name in names if name in sys.modules}
        sys.meta_path.insert(0, finder)
        try:
            yield
        finally:
            sys.meta_path.remove(finder)
            for name in names:
                sys.modules.pop(name, None)
            sys.modules.update(hidden)
