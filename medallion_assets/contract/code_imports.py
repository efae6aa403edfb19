"""Importing a project's own modules from their recorded text, so that old code meets them as they were."""

import builtins
import contextlib
import importlib.abc
import importlib.machinery
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

_ONE_AT_A_TIME = threading.RLock()


class OwnModules(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def __init__(self, texts: Mapping[str, str], root: Path) -> None:
        self._texts, self._root = texts, root
        self._packages = {".".join(name.split(".")[:n]) for name in texts for n in range(1, name.count(".") + 1)}
        self._names = {*texts, *self._packages}
        self._loaded: dict[str, ModuleType] = {}

    def run(self, text: str, module: ModuleType) -> None:
        if self._names:
            # An import inside a function comes later, when the names are free again.
            module.__dict__["__builtins__"] = vars(builtins) | {"__import__": self._import}
        with self._in_place():
            exec(compile(text, str(module.__file__), "exec"), module.__dict__)

    def find_spec(self, name: str, path: object = None, target: object = None) -> importlib.machinery.ModuleSpec | None:
        if name not in self._names:
            return None
        return importlib.machinery.ModuleSpec(name, self, is_package=name in self._packages)

    def exec_module(self, module: ModuleType) -> None:
        name = module.__name__
        base = self._root.joinpath(*name.split("."))
        module.__file__ = str(base / "__init__.py" if name in self._packages else base.with_suffix(".py"))
        self.run(self._texts.get(name, ""), module)

    def _import(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Sequence[str] = (), level: int = 0
    ) -> ModuleType:
        with self._in_place() if level or name in self._names else contextlib.nullcontext():
            return builtins.__import__(name, globals, locals, fromlist, level)

    @contextlib.contextmanager
    def _in_place(self) -> Iterator[None]:
        """Afterwards the names are free again, for another project or another version of this one."""
        with _ONE_AT_A_TIME:
            if self in sys.meta_path:
                yield
                return
            hidden = {name: sys.modules.pop(name) for name in self._names if name in sys.modules}
            sys.modules.update(self._loaded)
            sys.meta_path.insert(0, self)
            try:
                yield
            finally:
                sys.meta_path.remove(self)
                self._loaded = {name: sys.modules.pop(name) for name in self._names if name in sys.modules}
                sys.modules.update(hidden)
