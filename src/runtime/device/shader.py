"""Turns a kernel's hand-written source and its declaration into a whole WGSL module."""

from __future__ import annotations

import functools
import re
import traceback
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import jinja2
from jinja2.sandbox import SandboxedEnvironment

from opwright._folders import package_folder
from opwright.errors import KernelError
from opwright.runtime.device.kernel import Kernel

_BUILT_IN = "opwright.kernels"
_SECTION = re.compile(r"^// @kernel (.+)$")


@dataclass(frozen=True)
class Operand:
    """A binding as a template sees it. An absent tensor is None instead."""

    name: str
    access: str
    dtype: str
    vector: int
    windows: int
    """Bindings that its buffer takes: one, several past the binding limit, or none for a Python scalar."""
    first_binding: int

    @property
    def scalar(self) -> str:
        """The WGSL type that an element is computed in."""
        return "i32" if self.dtype in ("int32", "bool") else "f32"

    @property
    def type(self) -> str:
        """The WGSL type of a load or store."""
        return {1: self.scalar, 4: f"vec4<{self.scalar}>", 8: "vec4<u32>"}[self.vector]

    @property
    def packed(self) -> bool:
        return self.dtype in ("float16", "bfloat16")


class _Loader(jinja2.BaseLoader):
    """Finds `path`, or `path#kernel` for one section of it, in a library's package and then in opwright's."""

    def __init__(self, package: str, marked: bool) -> None:
        self._package, self._marked = package, marked

    def get_source(self, environment: jinja2.Environment, template: str) -> tuple[str, str, Callable[[], bool]]:
        path, _, section = template.partition("#")
        packages = [_BUILT_IN] if path.startswith("prelude/") else [self._package, _BUILT_IN]
        for package in packages:
            file = package_folder(package) / path
            if file.is_file():
                return self._select(str(file), file.read_text("utf-8-sig"), section), str(file), lambda: True
        raise jinja2.TemplateNotFound(path)

    def _select(self, file: str, text: str, section: str) -> str:
        """Blank other kernels' sections, and mark each plain line with where it came from if asked to."""
        lines, keep, open_tags = [], True, 0
        for number, line in enumerate(text.splitlines(), 1):
            if header := _SECTION.match(line):
                keep = section in header[1].replace(",", " ").split()
            plain = not open_tags and line.strip() and not line.lstrip().startswith(("{%", "{#"))
            open_tags += len(re.findall(r"\{[%#]", line)) - len(re.findall(r"[%#]\}", line))
            lines.append(("/*@" + f"{file}:{number}@*/" if self._marked and plain else "") + line if keep else "")
        return "\n".join(lines) + "\n"


@functools.cache
def _environment(package: str, marked: bool) -> jinja2.Environment:
    return SandboxedEnvironment(
        loader=_Loader(package, marked),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )


def render(kernel: Kernel, template: str, context: Mapping[str, Any], marked: bool = False) -> str:
    try:
        return _environment(kernel.library.package, marked).get_template(template).render(context)
    except jinja2.TemplateError as error:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename.endswith(".wgsl")]
        where = f"{frames[-1].filename}:{frames[-1].lineno}" if frames else kernel.source
        cause = f"there is no file {error}" if isinstance(error, jinja2.TemplateNotFound) else str(error)
        raise KernelError(f"{where}: in kernel {kernel.label}: {cause}") from None
