"""The rows for all the settings that swimpool knows by name."""

from swimpool.capture.state.settings import astropy, filters, libraries, logs, pytorch, standard

ROWS = *standard.ROWS, filters.ROW, logs.ROW, *libraries.ROWS, pytorch.ROW, *astropy.ROWS
