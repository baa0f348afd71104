"""`swimpool failures`, `results` and `report`, which read the whole ledger."""

import os
import sys

import click

from swimpool.cli.common import RUN_HELP, json_option, plainly, print_json, run_argument
from swimpool.process import say
from swimpool.text import counted

MAX_CASES = 5  # that are listed for each traceback


@click.command(epilog=RUN_HELP)
@run_argument
@click.option("--all", "everything", is_flag=True, help=f"List more than {MAX_CASES} of each kind.")
@json_option
@plainly
def failures(run: str | None, everything: bool, as_json: bool) -> int:
    """Show failed calls, failed elements and benched peers, with each traceback once."""
    from swimpool.views.calls import Index
    from swimpool.views.failures import as_fields, find_failures
    from swimpool.views.idle_elements import idle_elements
    from swimpool.views.runs import open_directory

    opened = open_directory(run)
    found = find_failures(Index(opened), None if everything or as_json else MAX_CASES)
    idle = idle_elements(opened.name)
    if as_json:
        print_json(as_fields(found) | {"elements": [group.as_fields() for group in idle]})
    else:
        from swimpool.views import terminal

        terminal.show(terminal.failures(found, idle))
    return 0


@click.command(epilog=RUN_HELP)
@run_argument
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV, with a column for each field.")
@click.option("--jsonl", "as_jsonl", is_flag=True, help="Print one JSON object for each call.")
@click.option(
    "--all-launches", is_flag=True, help="Add the calls that only earlier launches asked for."
)
@click.option("--ids", is_flag=True, help="Add each call's id, for `logs` and `rerun`.")
@plainly
def results(run: str | None, as_csv: bool, as_jsonl: bool, all_launches: bool, ids: bool) -> int:
    """Print the arguments and result of each call that has returned so far."""
    from swimpool.views import exports
    from swimpool.views.calls import Index
    from swimpool.views.runs import open_directory

    if as_csv and as_jsonl:
        raise click.UsageError("Choose one of --csv and --jsonl.")
    index = Index(open_directory(run))
    sys.set_int_max_str_digits(0)  # a result may be a very large number
    if as_csv:
        exports.write_csv(lambda: index.calls(all_launches), sys.stdout, ids=ids)
    else:
        write = exports.write_jsonl if as_jsonl else exports.write_text
        write(index.calls(all_launches), sys.stdout, ids=ids)
    sys.stdout.flush()
    earlier = index.count(returned=True, all_launches=True) - index.count(returned=True)
    missing = {
        "with no result yet": index.ledger.pending_calls,
        "that failed (see `swimpool failures`)": index.count(returned=False),
        "of earlier launches (see --all-launches)": 0 if all_launches else earlier,
    }
    if parts := [f"{counted(count, 'call')} {why}" for why, count in missing.items() if count]:
        say(f"this leaves out {', and '.join(parts)}")
    return 0


@click.command(epilog=RUN_HELP)
@run_argument
@click.option(
    "--html", "page", metavar="FILE", help="Also write one page, with the peers' timeline."
)
@json_option
@plainly
def report(run: str | None, page: str | None, as_json: bool) -> int:
    """Show where a run's time went, and what work was repeated."""
    from swimpool.views.history import read_history
    from swimpool.views.report import make_report
    from swimpool.views.runs import open_directory
    from swimpool.views.usage import read_usage

    found = open_directory(run)
    if page is not None:
        _check_page(page)
    history = read_history(found)
    figures = make_report(history, read_usage(found.directory, history))
    if page is not None:
        from swimpool.views.html_report import render

        text = render(history, figures)
        try:
            with open(page, "w", encoding="utf-8") as file:
                file.write(text)
        except OSError as error:
            raise OSError(f"cannot write {page}: {error.strerror}. Name another file.") from None
    if as_json:
        from dataclasses import asdict

        print_json(asdict(figures))
    else:
        from swimpool.views import terminal

        terminal.show(terminal.report(figures))
    return 0


def _check_page(path: str) -> None:
    """Refuses a bad --html before the ledger is read, which may take a while."""
    from swimpool.sims.plot import require_matplotlib

    if not path.lower().endswith((".html", ".htm")):  # or `--html RUN` could overwrite something
        raise ValueError(f"--html is {path!r}. It names the page to write, such as report.html.")
    if not os.path.isdir(folder := os.path.dirname(path) or "."):
        raise ValueError(f"--html is {path}, but {folder} is missing. Create it first.")
    try:
        require_matplotlib()
    except ImportError as error:
        raise OSError(str(error)) from None
