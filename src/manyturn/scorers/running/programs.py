"""Finding the program in a reply."""

import ast
import re
import textwrap
import warnings
from collections.abc import Set

from manyturn.scorers.running.fences import MAX_REPLY_CHARS, fenced_blocks

_LANGUAGES = ("python", "python3", "py")
_OPENING = re.compile(
    r"^(?:(?:async )?def \w+\(|class \w.*:|import \w|from [\w.]+ import |@\w)", re.M
)
_UNINDENTED = re.compile(r"^(?![\s#)\]}]|(?:else|elif|except|finally)\b)", re.M)

_FUTURE = re.compile(r"^from __future__ import [\w, ]+\n", re.M)
FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


def parse(source: str) -> ast.Module:
    """Raises only `SyntaxError`, and keeps the warnings about the source off the terminal."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(source)
    except (ValueError, RecursionError, MemoryError) as error:
        raise SyntaxError(str(error) or "it is nested too deep") from error


def names_used(node: ast.AST) -> set[str]:
    """Every name that is read anywhere in it."""
    names = (each for each in ast.walk(node) if isinstance(each, ast.Name))
    return {each.id for each in names if isinstance(each.ctx, ast.Load)}


def find_program(reply: str, wanted: Set[str]) -> str | None:
    """The last block that defines a wanted name, after what it needs from other blocks."""
    reply = reply[-MAX_REPLY_CHARS:]
    if _statements(reply) and (_OPENING.search(reply) or _defines(reply, wanted)):
        return reply.strip()
    blocks = list(map(_without_session, fenced_blocks(reply, _LANGUAGES)))
    if (main := _main_block(blocks, wanted)) is None:
        blocks = _unfenced(reply) or re.findall(r"`(def [^`:]+:[^`]+)`", reply)
        if (main := _main_block(blocks, wanted)) is None:
            return None
    own = _statements(main)
    others = [(block, each) for block in blocks if block != main for each in _statements(block)]
    sources = {name: at for at, (_, each) in enumerate(others) for name in _bound(each)}
    settled = {name for each in own for name in _bound(each)}
    due, taken = set(wanted).union(*map(names_used, own)), set()
    while due := due - settled:
        settled.add(name := due.pop())
        if name in sources:
            taken.add(sources[name])
            due |= names_used(others[sources[name]][1])
    program = "\n".join([*(_source(*others[at]) for at in sorted(taken)), main])
    return with_lead(program, "") if taken else program


def with_lead(program: str, lead: str) -> str:
    """Put source before a program, but after its imports from `__future__`, which come first."""
    return "".join(_FUTURE.findall(program)) + lead + _FUTURE.sub("", program)


def with_name(program: str, name: str) -> str:
    """If nothing has this name, give it to the first function that no other uses."""
    statements = _statements(program)
    functions = [each for each in statements if isinstance(each, FUNCTIONS)]
    functions = [each for each in functions if each.args.args or each.args.vararg]
    if not functions or any(name in _bound(each) for each in statements):
        return program
    helpers = {used for each in functions for used in names_used(each) - {each.name}}
    chosen = next((each for each in functions if each.name not in helpers), functions[0])
    return f"{program}\n{name} = {chosen.name}"


def _main_block(blocks: list[str], wanted: Set[str]) -> str | None:
    candidates = [block for block in blocks if _defines(block, wanted)]
    candidates = candidates or [block for block in blocks if _defines(block, {r"\w+"}, False)]
    return candidates[-1] if candidates else None


def _without_session(block: str) -> str:
    """Models often end a block by showing its use at the prompt."""
    code, prompt, _ = block.partition("\n>>> ")
    return code.strip() if prompt and not _statements(block) else block


def _statements(source: str) -> list[ast.stmt]:
    try:
        return parse(source).body
    except SyntaxError:
        return []


def _source(block: str, statement: ast.stmt) -> str:
    first = min(each.lineno for each in (statement, *getattr(statement, "decorator_list", ())))
    return "\n".join(block.split("\n")[first - 1 : statement.end_lineno])


def _defines(source: str, names: Set[str], or_assigns: bool = True) -> bool:
    name = f"(?:{'|'.join(names)})"
    assignment = rf"|^{name} *(?::[^=\n]+)?=(?!=)" * or_assigns
    return bool(re.search(rf"^(?:async def|def|class) +{name}\b{assignment}", source, re.M))


def _unfenced(reply: str) -> list[str]:
    """The runs of code between pieces of prose, judged by one unindented line after another."""
    runs: list[list[str]] = [[]]
    for piece in _UNINDENTED.split(reply):
        if _is_code(piece):
            runs[-1].append(piece)
        else:  # What is indented under prose may be code too.
            runs += [[textwrap.dedent(piece.partition("\n")[2])], []]
    return [text for run in runs if (text := "".join(run).strip())]


def _is_code(piece: str) -> bool:
    """A broken definition is, so that its error can be told. "Output: f(3)" parses, and is not."""
    if _OPENING.match(piece):
        return True
    statements = _statements(piece) if re.search(r"[=(]|:\s*\n", piece) else []
    return bool(statements) and not re.match(r"[A-Z][a-z]+:", piece)


def _bound(statement: ast.stmt) -> set[str]:
    if isinstance(statement, (*FUNCTIONS, ast.ClassDef)):
        return {statement.name}
    if isinstance(statement, ast.Import | ast.ImportFrom):
        return {(each.asname or each.name).partition(".")[0] for each in statement.names}
    if isinstance(statement, ast.Assign | ast.AnnAssign):
        names = (each for each in ast.walk(statement) if isinstance(each, ast.Name))
        return {each.id for each in names if isinstance(each.ctx, ast.Store)}
    return set()
