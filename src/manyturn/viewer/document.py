"""The page as one document, with a policy under which it can run nothing else and fetch nothing.

The files of `page/` are ordinary JavaScript modules. A saved file cannot import, so they are joined
here, which works for `import { a, b } from "./name.js";` and `export function`, `const` or `class`.
"""

import re
from base64 import b64encode
from functools import cache
from hashlib import sha256
from html import escape
from importlib.resources import files
from string import Template

from manyturn.analysis.render import STYLE as PLAIN_STYLE

_STYLES = ("theme", "frame", "controls", "figures", "conversation")
_IMPORT = re.compile(r'^import (\{[^}]*\}) from "\./([\w-]+)\.js";$', re.MULTILINE)
_EXPORT = re.compile(r"^export ((?:async )?(?:function|const|class) (\w+))", re.MULTILINE)


def policy(*, served: bool) -> str:
    """The Content-Security-Policy. Trusted types forbid making markup from any string."""
    rules = [
        "default-src 'none'",
        f"script-src {_allowed(_script())}",
        f"style-src {_allowed(_style())} {_allowed(PLAIN_STYLE)}",
        "img-src data:",
        "media-src data:",
        "base-uri 'none'",
        "form-action 'none'",
        "require-trusted-types-for 'script'",
        "trusted-types 'none'",
    ]
    return "; ".join([*rules, "connect-src 'self'"] if served else rules)


def document(title: str = "manyturn", saved: bytes = b"", plain: str = "") -> str:
    """With `saved`, which `embedded` wrote, it needs no server. `plain` shows without scripts."""
    return Template(_read("index.html")).substitute(
        policy=policy(served=not saved),
        title=escape(title),
        style=_style(),
        plain=plain or "This page needs JavaScript. Without it, use: manyturn report",
        saved=saved.decode(),
        script=_script(),
    )


def embedded(json: bytes) -> bytes:
    """The same JSON, but unable to end the element that holds it."""
    return json.replace(b"<", rb"\u003c")


@cache
def _script() -> str:
    modules: dict[str, str] = {}

    def add(name: str) -> None:
        source = _read(f"{name}.js")
        for _, needed in _IMPORT.findall(source):
            if needed not in modules:
                add(needed)
        exports = ", ".join(name for _, name in _EXPORT.findall(source))
        body = _EXPORT.sub(r"\1", _IMPORT.sub(r'const \1 = modules["\2"];', source))
        modules[name] = f'modules["{name}"] = (() => {{\n{body}return {{ {exports} }};\n}})();\n'

    add("main")
    return "const modules = {};\n" + "".join(modules.values())


@cache
def _style() -> str:
    return "".join(_read(f"{name}.css") for name in _STYLES)


def _read(name: str) -> str:
    return (files("manyturn.viewer") / "page" / name).read_text("utf-8")


def _allowed(source: str) -> str:
    return f"'sha256-{b64encode(sha256(source.encode()).digest()).decode()}'"
