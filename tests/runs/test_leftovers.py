"""A replay over a file that the earlier seed's script was writing."""

import json
import re

import pytest

from tests.runs.test_replay import replayed

ABOVE = """
import contextlib, logging, pickle, shutil, sqlite3, numpy as np

def database(name, *statements):
    with contextlib.closing(sqlite3.connect(name)) as connection, connection:
        for statement in ("CREATE TABLE IF NOT EXISTS t (x)", *statements):
            connection.execute(statement)

def call():
    np.save("of_call.npy", 1)
    database("of_call.db", "INSERT INTO t VALUES (1)")
"""


def named(element):
    return set(re.findall(r"builds on \S*/(\S+),", element.err))


def test_appending_a_database_and_a_checkpoint_are_named(farm):
    first, second = replayed(
        farm,
        """
with open("rows.csv", "a") as file: file.write("1\\n")
database("rows.db", "INSERT INTO t VALUES (1)")
np.save("step.npy", 1 + (np.load("step.npy") if os.path.exists("step.npy") else 0))
""",
        ABOVE,
    )
    assert (named(first), named(second)) == (set(), {"rows.csv", "rows.db", "step.npy"})
    assert "pool.output" in second.err
    status = farm.command("status", "--json", farm.run)
    assert status.wait() == 0
    assert len(json.loads(status.out)["warnings"]) == 3


def test_so_are_files_opened_above_the_pool_and_a_checkpoint_that_is_renamed_into_place(farm):
    _, second = replayed(
        farm,
        """
print(1, file=rows, flush=True)
with db: db.execute("INSERT INTO t VALUES (1)")
step = np.load("step.npy") if os.path.exists("step.npy") else 0
np.save("draft.npy", step + 1)
os.replace("draft.npy", "step.npy")
""",
        ABOVE
        + "rows = open('rows.csv', 'a')\ndatabase('rows.db')\ndb = sqlite3.connect('rows.db')",
    )
    assert named(second) == {"rows.csv", "rows.db", "step.npy"}


def test_files_that_start_anew_logs_and_the_files_of_calls_are_harmless(farm):
    (farm.folder / "old.txt").write_text("from before the run\n")
    _, second = replayed(
        farm,
        """
for mode in "wara": open("rewritten.txt", mode).close()
with open("rewritten.txt", "a") as file: file.write("1")
with open("headed.txt", "a") as file: file.write("1")
for _ in range(2):
    with open(pool.output("rows.csv"), "a") as file: file.write("1")
logging.getLogger().addHandler(logging.FileHandler("below.txt"))
logging.warning("a line")
database("anew.db", "DELETE FROM t", "INSERT INTO t VALUES (1)")
database("keyed.db", "INSERT OR REPLACE INTO t (rowid, x) VALUES (1, 1)")
pool.submit(call).result()
np.load("of_call.npy"), database("of_call.db", "SELECT * FROM t")
if not first_time("seed"):
    open("old.txt", "a").close()
""",
        ABOVE + "logging.basicConfig(filename='above.txt')\nopen('headed.txt', 'w').write('x')",
    )
    assert "warning" not in second.err


@pytest.mark.parametrize(("status", "expected"), [(0, set()), (1, {"rows.csv"})])
def test_a_new_launch_is_a_replay_only_if_the_last_did_not_finish(farm, status, expected):
    farm.write(f"""
        with swimpool.Pool():
            with open("rows.csv", "a") as file: file.write("1")
            sys.exit({status})
    """)
    assert farm.start(_SWIMPOOL_LAUNCH="one").wait() == status
    second = farm.start(_SWIMPOOL_LAUNCH="two")
    assert (second.wait(), named(second)) == (status, expected)
