"""The reading of a list in one cell of text, as JSON, Python, NumPy, PostgreSQL or Spark prints it."""

from __future__ import annotations

import ast
import json
import re
from contextlib import suppress
from typing import Any

from slatewise.ingest.values import NOTHING, Reject

NOT_JSON_LIMIT = 400_000  # characters; Python's parser takes hundreds of bytes for each
NULLS = {*NOTHING, "null", "None", "nan", "NaN", "<NA>", "N/A", "#N/A"}  # as a whole list, or as a bare item of one
_QUOTED = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_WRAPPED = re.compile(
    r"(?:np\.)?array\((\[.*\])(?:,\s*(?:dtype|shape)=.*)?\)|(?:WrappedArray|ArraySeq|List)\((.*)\)", re.S
)
_SCALAR = re.compile(rf"np\.\w+\(({_QUOTED}|[^()]*)\)")
_QUOTED_ITEM = re.compile(rf"\s*[bu]?({_QUOTED})(?:\s*,|\s+|$)")
_BARE_ITEM = re.compile(r"""\s*+(None(?=\s+')|nan(?=\s+')|(?!')[^,"]*+(?=,|$)),?""")
_CUT = "a list that was cut short when it was printed; export it as JSON"


def is_printed(cell: str) -> bool:
    """Return whether a cell is a list in brackets, rather than ids that are joined by a separator."""
    if cell.startswith(("'", '"')):
        return bool(_QUOTED_ITEM.match(cell)) and cell.endswith(cell[0])
    if not cell.startswith(("ARRAY[", "[", "{", "(", "array(", "np.array(", "WrappedArray(", "ArraySeq(", "List(")):
        return False
    is_tuple = cell.startswith(("ARRAY[", "('", '("')) or cell == "()" or re.fullmatch(r"\([^()]*,[^()]*\)", cell)
    return bool(is_tuple or _WRAPPED.match(cell)) or (
        cell[:1] in ("[", "{") and not re.match(r"[\[{][^\"']*[\]}].", cell)
    )


def _unquoted(item: str) -> str:
    with suppress(ValueError, SyntaxError):
        return str(ast.literal_eval(item))
    return re.sub(r"\\(.)", r"\1", item[1:-1])


def read(cell: str) -> list[Any] | str:
    """Return the items of a printed list, or its inside if nothing in it is quoted and it has no comma."""
    with suppress(ValueError, RecursionError):
        found = json.loads(cell, parse_float=str)  # so that the id 1.10 keeps its digits
        return found if isinstance(found, list) else [found] if found else []
    if len(cell) > NOT_JSON_LIMIT:
        raise Reject(f"a list that is not JSON, of more than {NOT_JSON_LIMIT:,} characters")
    cell = f"[{cell}]" if cell[0] in "'\"" else cell.removeprefix("ARRAY")
    if wrapped := _WRAPPED.fullmatch(cell):
        cell = wrapped[1] or f"[{wrapped[2]}]"
    if cell[0] + cell[-1] not in ("[]", "{}", "()"):
        raise Reject(_CUT)
    inside = _SCALAR.sub(r"\1", cell[1:-1]).strip()
    if inside.startswith("{") or re.match(rf"(?:{_QUOTED}):", inside):
        # Python's parser says that it is out of memory when an expression is too deep for it.
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            found = ast.literal_eval(cell[0] + inside + cell[-1])
            return [found] if isinstance(found, dict) else list(found)
        raise Reject("a list of objects that is neither JSON nor Python")
    if re.search(r"(^|[\s,])\.\.\.([\s,]|$)", re.sub(_QUOTED, "", inside)):
        raise Reject(_CUT)
    if not re.search(r"""[,"]|^[bu]?'""", inside):
        return " ".join(inside.split())
    items, at = [], 0
    while at < len(inside):
        if not (item := _QUOTED_ITEM.match(inside, at) or _BARE_ITEM.match(inside, at)):
            raise Reject("a list whose quotes do not match")
        items.append(
            _unquoted(item[1]) if item.re is _QUOTED_ITEM else None if item[1].strip() in NULLS else item[1].strip()
        )
        at = item.end()
    return items
