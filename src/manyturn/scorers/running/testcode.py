"""Reading a task's test code, without running it: what it checks, and what it needs."""

import ast
import builtins
import symtable
import sys
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

from manyturn.core.errors import InputError
from manyturn.scorers.running.programs import FUNCTIONS, names_used, parse

_DEFINITIONS = (*FUNCTIONS, ast.ClassDef)
_GIVEN = {*vars(builtins), "__file__", "__builtins__", "__class__"}
_MODULES = sys.stdlib_module_names | {"pytest", "numpy"}
_RUNNERS = ("unittest.main", "pytest.main")
_EXITS = ("sys.exit", "exit", "quit")


@dataclass(frozen=True, slots=True)
class Tests:
    """Test code, ready for the sandbox."""

    statements: tuple[tuple[str, Literal["import", "setup", "check"]], ...]
    functions: int
    """How many test functions and methods are written out."""
    names: frozenset[str]
    """What the reply's code must define."""
    modules: frozenset[str]
    """Modules that are used without an import. They are never taken from the reply."""


@lru_cache(maxsize=1024)
def read_tests(source: str) -> Tests:
    """Raises `InputError` for tests that cannot run, or that any reply would pass."""
    try:
        tree = parse(source)
        with warnings.catch_warnings(action="ignore"):
            compile(source, "tests", "exec", dont_inherit=True)
            free = _free_names(symtable.symtable(source, "tests", "exec"))
    except SyntaxError as error:
        where = f"line {error.lineno}: " if error.lineno else ""
        raise InputError(f"The tests are not Python ({where}{error.msg}). Correct them.") from error
    tree = ast.fix_missing_locations(_WithoutExits(tree).visit(tree))
    defined = {each.name: each for each in tree.body if isinstance(each, _DEFINITIONS)}
    functions = list(_test_functions(tree))
    running = [each for each in tree.body if not isinstance(each, _DEFINITIONS)]
    checks = [each for each in running if _asserts(each, defined)]
    idle = [name for name, each in defined.items() if _asserts(each, defined)]
    # A `check` that is never called would let wrong code pass, whatever else the tests do.
    forgotten = "check" in idle and "check" not in names_used(tree)
    if forgotten or not (checks or any(_asserts(each, defined) for each in functions)):
        idle = ["check"] if forgotten else idle
        raise InputError(
            f"The tests define {idle[0]} and never call it. Add a line such as {idle[0]}(NAME)."
            if idle
            else "The tests check nothing. Write asserts, or test_ functions that hold some."
        )
    modules = {name for name in free & _MODULES if _only_dotted(name, tree)}
    names = free - modules | set(_imported(tree))
    if not names:
        raise InputError(
            "The tests use nothing that the reply defines, so any reply would pass. Call its "
            "function, without defining it or importing it from another module. If it has the "
            "name of a built-in, write `from solution import NAME`."
        )
    statements = tuple(
        (ast.unparse(each), "check" if each in checks else _role(each)) for each in tree.body
    )
    return Tests(statements, len(functions), frozenset(names), frozenset(modules))


class _WithoutExits(ast.NodeTransformer):
    """Any exit fails, as it may be the code's. So the tests keep only those that mean failure."""

    def __init__(self, tree: ast.Module) -> None:
        self._last = list(_last_statements(tree.body))

    def visit_Expr(self, node: ast.Expr) -> ast.stmt:
        calls = (each for each in ast.walk(node) if isinstance(each, ast.Call))
        if any(ast.unparse(each.func) in _RUNNERS for each in calls):
            return ast.Pass()  # The test functions are run anyway.
        if not (isinstance(call := node.value, ast.Call) and ast.unparse(call.func) in _EXITS):
            return node
        status = call.args[0] if call.args else ast.Constant(0)
        if node not in self._last and not (isinstance(status, ast.Constant) and status.value):
            raise InputError(
                f"The tests may exit with success before their end (line {node.lineno}). "
                "Write asserts instead."
            )
        if isinstance(status, ast.Constant) and not status.value:
            return ast.Pass()
        return ast.If(status, [ast.Raise(ast.Name("SystemExit", ast.Load()))], [])


def _last_statements(body: list[ast.stmt]) -> Iterator[ast.stmt]:
    for last in body[-1:]:
        yield last
        if isinstance(last, ast.If):
            yield from (*_last_statements(last.body), *_last_statements(last.orelse))


def _role(statement: ast.stmt) -> Literal["import", "setup"]:
    if isinstance(statement, ast.Import):
        return "setup" if "solution" in [each.name for each in statement.names] else "import"
    is_import = isinstance(statement, ast.ImportFrom) and statement.module != "solution"
    return "import" if is_import else "setup"


def _free_names(module: symtable.SymbolTable) -> set[str]:
    read: set[str] = set()
    bound: set[str] = set()
    tables = [module]
    while tables:
        tables += (table := tables.pop()).get_children()
        for symbol in table.get_symbols():
            if table is module or (symbol.is_global() and not symbol.is_local()):
                written = symbol.is_assigned() or symbol.is_imported()
                if written or symbol.is_referenced():
                    (bound if written else read).add(symbol.get_name())
    return read - bound - _GIVEN


def _imported(tree: ast.Module) -> Iterator[str]:
    """What the tests take from the module `solution`, which is the reply's code."""
    nodes = list(ast.walk(tree))
    imports = [alias for each in nodes if isinstance(each, ast.Import) for alias in each.names]
    aliases = {each.asname or each.name for each in imports if each.name == "solution"}
    for node in nodes:
        if isinstance(node, ast.ImportFrom) and node.module == "solution":
            yield from (each.name for each in node.names if each.name != "*")
        elif isinstance(node, ast.ImportFrom) and node.names[0].name == "*":
            raise InputError(f"The tests import * from {node.module}. Name what they need.")
        elif isinstance(node, ast.Attribute) and getattr(node.value, "id", None) in aliases:
            yield node.attr


def _only_dotted(name: str, tree: ast.Module) -> bool:
    owners = {id(each.value) for each in ast.walk(tree) if isinstance(each, ast.Attribute)}
    return all(id(each) in owners for each in ast.walk(tree) if getattr(each, "id", "") == name)


def _test_functions(tree: ast.Module) -> Iterator[ast.AST]:
    used = names_used(tree)
    for owner in (tree, *(each for each in tree.body if _is_test_class(each))):
        for each in getattr(owner, "body", ()):
            if not (isinstance(each, FUNCTIONS) and each.name.startswith("test")):
                continue
            marks = " ".join(map(ast.unparse, each.decorator_list))
            required = each.args.args[
                owner is not tree : len(each.args.args) - len(each.args.defaults)
            ]
            unfilled = [
                one.arg for one in required if one.arg not in marks and "patch" not in marks
            ]
            if not unfilled:
                yield each
            elif each.name not in used:
                raise InputError(
                    f"{each.name} takes {unfilled[0]}, which nothing gives it. Fixtures are not "
                    "supported: make the value inside the test, or call the test yourself."
                )


def _is_test_class(node: ast.AST) -> bool:
    return isinstance(node, ast.ClassDef) and (node.name.startswith("Test") or bool(node.bases))


def _asserts(node: ast.AST, defined: Mapping[str, ast.AST]) -> bool:
    """Whether it can fail on purpose, by itself or through what it uses."""
    due, seen = [node], set[str]()
    while due:
        if any(map(_is_assertion, ast.walk(current := due.pop()))):
            return True
        reached = names_used(current) & defined.keys() - seen
        seen |= reached
        due += [defined[name] for name in reached]
    return False


def _is_assertion(node: ast.AST) -> bool:
    if isinstance(node, ast.Assert):  # A tuple, as in `assert (x, "why")`, is always true.
        return not (isinstance(node.test, ast.Tuple) or getattr(node.test, "value", None) is True)
    if isinstance(node, ast.Call):
        name = getattr(node.func, "attr", getattr(node.func, "id", ""))
        return name.startswith("assert") or name in ("raises", "fail")
    return isinstance(node, ast.Raise)
