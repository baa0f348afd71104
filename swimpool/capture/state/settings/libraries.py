"""The rows for installed libraries."""

from swimpool.capture.state.settings.rows import attribute, row_of

ROWS = (row_of("mpmath", "mpmath", {"mp.prec": attribute("mp.prec", 53)}),)
