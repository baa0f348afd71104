"""Makes a command of a template and some cells, each quoted to suit the place where it stands."""

import re
from collections.abc import Iterator, Mapping

# A placeholder has a name such as "T" or "mass (kg)". `{a,b}`, `{1..3}` and `{print $1}` are none.
_NAME = r"""(?!\d+\.\.)(?:[^\s{}$,;"'`\\](?:[^{}$,;"'`\\\n]*[^\s{}$,;"'`\\])?)?"""
_TOKEN = re.compile(
    rf"""\{{(?P<literal>\{{{_NAME}\}})\}}|\$\{{(?P<variable>\w+)\}}|\{{(?P<name>{_NAME})\}}"""
    r"|\$?\(\(|\$[({'[]|\[\[|\]\]|>&\s*(?![-\d\s])|<<<?|\bcase\b|(?<![^\s;|&(])#|.",
    re.DOTALL,
)
_CLOSERS = {
    "'": "'",
    '"': '"',
    "`": "`",
    "(": ")",
    "$(": ")",
    "((": ")",
    "${": "}",
    "$'": "'",
    "#": "\n",
    "$[": "]",
    "[": "]",
    "[[": "]]",
}
_OF_PARALLEL = re.compile(r"\d*(\.|//?|/\.|#|%)|\d+")
_SAFE = {"'", '"', "(", "$("}


class Template:
    def __init__(self, text: str) -> None:
        self.variables: set[str] = set()  # such as T in `${T}`, which is the shell's
        self._parts = list(self._scan(text))  # text, or a name and the quote that it stands in
        names = dict.fromkeys(part[0] for part in self._parts if isinstance(part, tuple))
        self.columns = [name for name in names if name]
        if not names:
            raise ValueError(
                "the template has no placeholder. Write {} for each line, or {name} for a column."
            )
        if theirs := sorted(filter(_OF_PARALLEL.fullmatch, names)):
            raise ValueError(
                f"{{{theirs[0]}}} is GNU parallel's. Write {{}} for a line, or a column's name. "
                'Cut names in the shell, as in: f={}; gzip < "$f" > "${f%.*}.gz"'
            )
        if self.columns and "" in names:
            raise ValueError(
                f"the template has both {{}}, for a whole line, and {{{self.columns[0]}}}, for a "
                "column. Double the braces that are meant for the command, as in {{}}."
            )

    def fill(self, cells: Mapping[str, str]) -> str:
        return "".join(
            part if isinstance(part, str) else _quoted(cells[part[0]], part[1])
            for part in self._parts
        )

    def _scan(self, text: str) -> Iterator[str | tuple[str, str]]:
        """Follows the shell's quotes. Where that is beyond it, it refuses a placeholder."""
        opened: list[str] = []
        unclear, at = "", 0
        while found := _TOKEN.match(text, at):
            token, inside = found[0], opened[-1] if opened else ""
            if found["name"] is not None:
                if within := unclear or next((o for o in opened if o not in _SAFE), ""):
                    raise ValueError(
                        f"{token} comes after {within} in the template, where a cell cannot be "
                        "kept from running as code. Make it a plain argument, as in "
                        f"$(expr {token} + 1) or [ {token} -gt 3 ], and write &> for >&."
                    )
                yield found["name"], inside if inside in ("'", '"') else ""
                at = found.end()
                continue
            if token == "]]" and inside != "[[":
                token = "]"
            elif text.startswith("[ ", at):  # the command `test`
                token = "[ "
            if inside == "'" and token[0] == "$" and not found["variable"]:
                token = "$"  # so that it does not swallow the closing quote
            elif token == "\\" and inside not in ("'", "#"):
                token = text[at : at + 2]
            elif inside and token == _CLOSERS[inside]:
                opened.pop()
            elif inside in ("'", "$'", "#", "`"):
                pass
            elif found["variable"]:
                self.variables.add(found["variable"])
            elif inside == '"' and token == "$'":
                token = "$"
            elif token == "$((" or (token == "((" and inside != '"'):
                opened += ["((", "("]
            elif token in ("$(", "${", "$[", "`") or (token in _CLOSERS and inside != '"'):
                opened.append(token)
            elif inside == '"' or "((" in opened:
                pass
            elif token.startswith(">&"):
                unclear = ">&"
            elif token == "<<" or (token == "case" and "$(" in opened):
                unclear = token
            yield found["literal"] or token
            at += len(token)
        if opened and opened[-1] not in ("#", "[") and not unclear:
            raise ValueError(f"the template opens {opened[-1]} and does not close it.")


def _quoted(cell: str, quote: str) -> str:
    """Always in single quotes. Bare, even a digit may change what `>` beside it means."""
    text = cell.replace("'", "'\\''")
    return text if quote == "'" else f"{quote}'{text}'{quote}"
