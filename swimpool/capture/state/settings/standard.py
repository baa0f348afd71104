"""The rows for the interpreter and the standard library."""

from swimpool.capture.state.settings.rows import functions, row_of

ROWS = (
    row_of(
        "recursion_limit",
        "sys",
        {"": functions("getrecursionlimit", "setrecursionlimit", 1000)},
        watch=lambda sys: sys.getrecursionlimit,
    ),
)
