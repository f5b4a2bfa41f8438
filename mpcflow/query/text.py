"""A query's text: parsing it within limits, and pointing at a place in it."""

from __future__ import annotations

import re
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate, count

from sqlglot import Dialect, exp
from sqlglot.errors import ErrorLevel, ParseError, TokenError
from sqlglot.tokens import Token, TokenType

from mpcflow.base.errors import MpcflowError
from mpcflow.base.limits import MAX_SQL_CHARACTERS, MAX_SQL_DEPTH, MAX_SQL_NESTING

_OPENS = (TokenType.L_PAREN, TokenType.L_BRACKET, TokenType.L_BRACE, TokenType.CASE)
_CLOSES = (TokenType.R_PAREN, TokenType.R_BRACKET, TokenType.R_BRACE, TokenType.END)
_FRAMES = 10_000  # what the deepest query allowed needs of Python's stack
_STACK = threading.RLock()
_SHOWN = 60  # characters on each side of a place
# What an operator's message says of the flow, and not of the query: its verb, and column names.
_VERB = re.compile(r"^(select|filter|with_columns|agg|explode|over|join)(\(.*?\))?: (\S+ = )?")
_COLUMN = re.compile(r"col\('(.*?)'\)")
_NUMBER = re.compile(r"(?<=\w)#\d+")


class QueryError(MpcflowError):
    """A fault at `position` in the query's text, if that is known."""

    def __init__(self, message: str, position: int | None = None) -> None:
        super().__init__(message)
        self.position = position


@contextmanager
def at(node: exp.Expr) -> Iterator[None]:
    """An error that has no place yet gets that of `node`."""
    try:
        yield
    except MpcflowError as error:
        if getattr(error, "position", None) is not None:
            raise
        raise QueryError(str(error), _start(node)) from error.__cause__


def mistake(node: exp.Expr, message: str) -> MpcflowError:
    """An error at the place of `node`."""
    return QueryError(message, _start(node))


def unsupported(node: exp.Expr, what: str | None = None, advice: str = "") -> MpcflowError:
    """The refusal of `node`, or of the feature called `what`."""
    what = what or spelled(node)[: 2 * _SHOWN]
    return mistake(node, f"{what} is not supported. {advice}".rstrip())


def _start(node: exp.Expr) -> int | None:
    return min((each.meta["start"] for each in node.walk() if "start" in each.meta), default=None)


def spelled(node: exp.Expr) -> str:
    """The node as DuckDB would write it."""
    options = {"normalize_functions": "lower", "unsupported_level": ErrorLevel.IGNORE}
    return node.sql("duckdb", comments=False, **options)  # type: ignore[arg-type]


def require_only(node: exp.Expr, *known: str) -> None:
    """Refuse any clause of `node` but the `known`, so that none is silently ignored."""
    for name, value in node.args.items():
        if value and name not in known:
            clause = value[0] if isinstance(value, list) else value
            place = clause if isinstance(clause, exp.Expr) else node
            words = name.replace("_", " ").strip().upper()
            raise unsupported(place, f"{words} in {node.key.upper()}")


@contextmanager
def reading(text: str) -> Iterator[None]:
    """Room on the stack for a deep query, and errors that show their place in `text`."""
    with _STACK:
        usual = sys.getrecursionlimit()
        sys.setrecursionlimit(usual + _FRAMES)
        try:
            yield
        except RecursionError:
            raise MpcflowError(f"sql: {_too_deep(MAX_SQL_DEPTH)}") from None
        except MpcflowError as error:
            said = _NUMBER.sub("", _COLUMN.sub(r"\1", _VERB.sub("", str(error))))
            position = getattr(error, "position", None)
            raise MpcflowError(_placed(text, position, said)) from error.__cause__
        finally:
            sys.setrecursionlimit(usual)


def _placed(text: str, position: int | None, message: str) -> str:
    if position is None:
        return f"sql: {message}"
    before = text[:position].rpartition("\n")[2].replace("\t", " ")
    after = text[position:].partition("\n")[0].rstrip()
    line, shown = text.count("\n", 0, position) + 1, before[-_SHOWN:].lstrip()
    return (
        f"sql, line {line}, column {len(before) + 1}: {message}\n"
        f"  {shown}{after[:_SHOWN]}\n  {' ' * len(shown)}^"
    )


def parse(text: str, dialect: str) -> exp.Expr:
    """The one query in `text`."""
    if len(text) > MAX_SQL_CHARACTERS:
        raise MpcflowError(
            f"the query has {len(text):,} characters, and the limit is {MAX_SQL_CHARACTERS:,}. "
            "Pass long lists of values as a table."
        )
    try:
        language = Dialect.get_or_raise(dialect)
        tokens = language.tokenize(text)
        _require_shallow(tokens)
        statements = language.parser().parse(list(_numbered(tokens)), text)
    except ParseError as error:
        raise _syntax_error(error, text) from None
    except (TokenError, ValueError) as error:
        raise MpcflowError(f"{error.__cause__ or error}") from None
    found = [each for each in statements if each and not isinstance(each, exp.Semicolon)]
    if len(found) != 1:
        raise MpcflowError(f"expected one query, but the text has {len(found)}.")
    _require_short_chains(found[0])
    return found[0]


def _numbered(tokens: Sequence[Token]) -> Iterator[Token]:
    """Each `?` becomes `$1`, `$2` and so on, since the tree does not keep the text's order."""
    numbers = count(1)
    for token in tokens:
        if token.token_type != TokenType.PLACEHOLDER:
            yield token
            continue
        place = token.line, token.col, token.start, token.end
        yield Token(TokenType.PARAMETER, "$", *place)
        yield Token(TokenType.VAR, str(next(numbers)), *place)


def _require_shallow(tokens: Sequence[Token]) -> None:
    steps = ((each.token_type in _OPENS) - (each.token_type in _CLOSES) for each in tokens)
    for token, depth in zip(tokens, accumulate(steps), strict=True):
        if depth > MAX_SQL_NESTING:
            raise QueryError(_too_deep(MAX_SQL_NESTING), token.start)


def _require_short_chains(root: exp.Expr) -> None:
    """Chains of AND, OR and UNION are bound in a loop, and so may be of any length."""
    stack = [(root, 0)]
    while stack:
        node, depth = stack.pop()
        if depth > MAX_SQL_DEPTH:
            raise mistake(node, _too_deep(MAX_SQL_DEPTH))
        chain = type(node) if isinstance(node, exp.Connector | exp.Union) else None
        stack.extend((each, depth + (type(each) is not chain)) for each in node.iter_expressions())


def _too_deep(limit: int) -> str:
    return f"the query is nested more than {limit:,} deep. Name its parts with WITH."


def _syntax_error(error: ParseError, text: str) -> MpcflowError:
    if not error.errors:
        return MpcflowError(str(error))
    first = error.errors[0]
    if "recursion" in first["description"]:
        return MpcflowError(_too_deep(MAX_SQL_DEPTH))
    line_start = sum(len(line) + 1 for line in text.split("\n")[: first["line"] - 1])
    position = max(0, line_start + first["col"] - len(first["highlight"]))
    said = first["description"]
    hint = "" if "<" in said or "Unexpected token" in said else f" {said.rstrip('.')}."
    return QueryError(f"syntax error at {first['highlight']!r}.{hint}", position)
