"""The table of process-wide settings. Each test has processes of its own to change."""

import json
import textwrap

import pytest

from swimpool.capture.state import settings
from swimpool.capture.state.reach import Reach, Uses
from tests.capture.setting_examples import (
    ASSIGNED,
    CONSTANTS,
    HEAVY,
    LIGHT,
    LIGHT_IMPORTS,
    check_launches,
    check_round_trip,
    launch,
    python,
    round_trips,
)

PRELUDE = "import pickle, sys\nfrom swimpool.capture.state import settings\n"
SAVE = "\nwith open('values', 'wb') as file: pickle.dump(settings.read(), file)\n"
LOAD = "with open('values', 'rb') as file: values = pickle.load(file)\n"
APPLY = "settings.apply(values, values)\n"


def run(folder, text, **variables):
    return python(folder, PRELUDE + textwrap.dedent(text), **variables)


def send(folder, script, worker):
    """Applies one process's settings in another, and then runs `worker` there."""
    first = run(folder, textwrap.dedent(script) + SAVE)
    return first, run(folder, LOAD + APPLY + textwrap.dedent(worker))


@pytest.fixture(scope="module")
def trips(tmp_path_factory):
    return round_trips(tmp_path_factory.mktemp("settings"), LIGHT_IMPORTS, LIGHT)


@pytest.mark.parametrize("example", LIGHT, ids=lambda example: example.change)
def test_a_setting_is_read_applied_elsewhere_and_reset(trips, example):
    check_round_trip(example, *trips[example])


@pytest.mark.slow
def test_calls_see_each_setting_and_a_change_recomputes_them(farm):
    check_launches(farm, LIGHT_IMPORTS, [*LIGHT, ASSIGNED])


def test_a_setting_counts_for_a_library_that_only_the_arguments_bring(farm):
    for digits, runs in (30, 1), (40, 2), (40, 2):
        farm.write(f"""
            import decimal
            decimal.getcontext().prec = {digits}
            def third(x):
                note("third")
                return x / 3
            with swimpool.Pool() as pool:
                assert pool.submit(third, decimal.Decimal(1)).result() == decimal.Decimal(1) / 3
            """)
        launch(farm)
        assert farm.runs() == {"third": runs}


def test_every_row_has_an_example():
    assert {each.row for each in [*LIGHT, *HEAVY, ASSIGNED, CONSTANTS]} == set(settings.TABLE)


@pytest.mark.slow
def test_using_libraries_changes_nothing_that_counts(tmp_path):
    done = run(
        tmp_path,
        """
        import decimal, logging, warnings
        import emcee, joblib, matplotlib.pyplot as plt, scipy.stats, sklearn.linear_model
        sklearn.linear_model.Ridge().fit([[0], [1]], [0, 1])
        plt.plot(scipy.stats.norm.pdf([0, 1]))
        decimal.Decimal(1) / 3
        logging.basicConfig(level="INFO")
        warnings.simplefilter("ignore")
        print(settings.counted(settings.read(), None))
        """,
        MPLBACKEND="agg",
    )
    assert (done.stdout, done.stderr) == ("{}\n", "")


@pytest.mark.parametrize(
    ("packages", "rows"),
    [
        (set(), ""),
        ({"math", "numpy"}, ""),
        ({"decimal"}, "decimal"),
        ({"scipy", "torch"}, ""),
        ({"sympy"}, "decimal mpmath"),
        ({"unheard_of"}, "decimal mpmath"),
        (None, "decimal mpmath"),
    ],
)
def test_a_setting_counts_for_functions_that_may_use_it(packages, rows):
    always = {"recursion_limit": 5000, "numpy.errors:over": "raise", "locale:LC_NUMERIC": "de_DE"}
    values = always | {"decimal:prec": 50, "mpmath:mp.prec": 200}
    counted = settings.counted(values, packages)
    assert counted.items() >= always.items()
    assert [name.partition(":")[0] for name in counted if name not in always] == rows.split()


@pytest.mark.parametrize(("names", "counts"), [({"plot"}, True), ({"mean"}, False)])
def test_the_plots_of_pandas_reach_matplotlib(names, counts):
    reach = Reach(Uses(frozenset(names), frozenset({"pandas"})), {})
    assert ("matplotlib" in reach.packages) == counts


def test_a_setting_waits_for_its_library(tmp_path):
    _, worker = send(
        tmp_path,
        "import numpy; numpy.set_printoptions(precision=2); numpy.seterr(over='raise')",
        """
        assert "numpy" not in sys.modules and settings.awaits("numpy")
        assert settings.read() == values
        settings.apply({}, ["numpy.errors:over"])
        import numpy
        settings.on_import("numpy")
        assert not settings.awaits("numpy")
        print(numpy.array([1 / 3]), numpy.geterr()["over"])
        """,
    )
    assert worker.stdout == "[0.33] warn\n"


def test_a_library_that_is_half_imported_is_read_once_it_is_whole(tmp_path):
    (tmp_path / "mpmath.py").write_text(
        PRELUDE + "print(settings.read())\nclass mp:\n    prec = 99\n"
    )
    done = run(tmp_path, "import mpmath; print(settings.read())")
    assert (done.stdout, done.stderr) == ("{}\n{'mpmath:mp.prec': 99}\n", "")


def test_settings_of_a_context_and_of_a_thread(tmp_path):
    run(
        tmp_path,
        """
        import concurrent.futures, decimal, numpy
        def counted():
            return settings.counted(settings.read(), None)
        with numpy.errstate(over="raise"), decimal.localcontext(prec=5):
            assert counted() == {"decimal:prec": 5, "numpy.errors:over": "raise"}
            with concurrent.futures.ThreadPoolExecutor() as threads:
                assert threads.submit(counted).result() == {}
            assert len(counted()) == 2
        assert counted() == {}
        """,
    )


def test_a_setting_that_cannot_travel_is_a_warning(tmp_path):
    done = run(
        tmp_path,
        """
        import threading, numpy
        numpy.set_printoptions(formatter={"all": lambda x, lock=threading.Lock(): ""}, precision=3)
        assert settings.counted(settings.read(), None) == {"numpy.printing:precision": 3}
        settings.apply({"locale:LC_TIME": "nowhere"}, ["locale:LC_TIME"])
        """,
    )
    first, second = done.stderr.splitlines()
    assert "numpy.printing:formatter cannot be sent" in first
    assert "locale:LC_TIME cannot be applied" in second


@pytest.mark.slow
def test_filters_match_categories_by_name(tmp_path):
    _, worker = send(
        tmp_path,
        """
        import warnings, sklearn.exceptions
        class Drift(UserWarning): pass
        warnings.simplefilter("error", Drift)
        warnings.simplefilter("error", sklearn.exceptions.ConvergenceWarning)
        """,
        """
        import warnings
        assert "sklearn" not in sys.modules
        assert settings.read()["warnings"] == values["warnings"]
        class Drift(UserWarning): pass
        class FastDrift(Drift): pass
        from sklearn.exceptions import ConvergenceWarning
        for category in FastDrift, ConvergenceWarning, UserWarning:
            try:
                warnings.warn("look", category)
            except Warning as error:
                print(type(error).__name__)
        """,
    )
    assert worker.stdout.split() == ["FastDrift", "ConvergenceWarning"]


def test_only_filters_that_decide_about_errors_count(tmp_path):
    run(
        tmp_path,
        """
        import warnings
        def counted():
            return settings.counted(settings.read(), set())
        warnings.simplefilter("error")
        strict = counted()
        warnings.filterwarnings("ignore", "too late to matter", append=True)
        assert counted() == strict != {}
        warnings.filterwarnings("ignore", "harmless")
        assert counted() != strict
        """,
    )


# Logging


def test_levels_formats_and_streams(tmp_path):
    _, worker = send(
        tmp_path,
        """
        import logging
        logging.basicConfig(level="INFO", format="{levelname}|{message}", style="{")
        logging.addLevelName(25, "NOTE")
        logging.captureWarnings(True)
        own = logging.getLogger("own")
        own.propagate = False
        own.setLevel(1)
        logging.disable(5)
        own.addHandler(logging.StreamHandler(sys.stdout))
        own.handlers[0].addFilter(lambda record: "secret" not in record.msg)
        """,
        """
        import logging, warnings
        settings.on_import("logging")
        assert settings.read() == values
        before = logging.root.handlers[:]
        settings.apply(values, values)
        assert logging.root.handlers == before
        logging.log(25, "noted"), logging.debug("too low"), warnings.warn("caught")
        own = logging.getLogger("own")
        own.debug("mine"), own.debug("secret"), own.log(5, "disabled")
        settings.apply({}, values)
        assert not logging.root.handlers and not own.handlers and own.propagate
        """,
    )
    assert worker.stdout == "mine\n"
    assert worker.stderr.startswith("NOTE|noted\nWARNING|")
    assert "caught" in worker.stderr


def test_every_change_to_logging_is_noticed(tmp_path):
    run(
        tmp_path,
        """
        import logging
        inner, handler = logging.getLogger("a.b"), logging.StreamHandler()
        for change in [
            lambda: logging.getLogger("a").setLevel("INFO"),
            lambda: inner.addHandler(handler),
            lambda: handler.setLevel("ERROR"),
            lambda: handler.setFormatter(logging.Formatter("%(name)s")),
            lambda: handler.addFilter(logging.Filter("a")),
            lambda: handler.setStream(sys.stdout),
            lambda: setattr(inner, "propagate", False),
            lambda: inner.removeHandler(handler),
            lambda: logging.disable(),
        ]:
            before = settings.read()
            assert settings.read() == before
            change()
            assert settings.read() != before
        """,
    )


@pytest.mark.parametrize(
    "handler",
    [
        "logging.FileHandler('sweep.log', 'w')",
        "logging.FileHandler('sweep.log', 'w', delay=True)",
        "logging.StreamHandler(open('sweep.log', 'w'))",
        "logging.handlers.RotatingFileHandler('sweep.log', maxBytes=40, backupCount=1)",
    ],
)
def test_a_log_file_keeps_the_lines_of_the_script_and_of_its_workers(tmp_path, handler):
    line = "a line that is longer than any before it"
    worker = f"{PRELUDE}import logging\n{LOAD}{APPLY}logging.warning({line!r})"
    (tmp_path / "worker.py").write_text(worker)
    script = f"""
        import logging.handlers, subprocess
        logging.basicConfig(handlers=[{handler}], format="%(message)s")
        pickle.dump(settings.read(), file := open("values", "wb")), file.close()
        logging.warning("before")
        subprocess.run([sys.executable, "worker.py"], check=True)
        assert not __import__("os").path.exists("sweep.log.1")
        logging.warning("after")
        """
    assert run(tmp_path, script).stderr == ""
    logs = sorted(tmp_path.glob("sweep.log*"), reverse=True)
    assert "".join(log.read_text() for log in logs).splitlines() == ["before", line, "after"]


def test_a_log_file_is_opened_late_and_may_be_out_of_reach(tmp_path):
    _, worker = send(
        tmp_path,
        """
        import logging, os, shutil
        os.mkdir("logs")
        logging.basicConfig(filename="logs/sweep.log")
        shutil.rmtree("logs")
        """,
        """
        import logging
        settings.on_import("logging")
        print("ready", file=sys.stderr)
        logging.warning("one"), logging.warning("two")
        """,
    )
    ready, warning, *rest = worker.stderr.splitlines()
    assert (ready, rest) == ("ready", ["WARNING:root:one", "WARNING:root:two"])
    assert "cannot write to the log" in warning


def test_nothing_is_logged_twice_when_a_module_adds_the_same_handler(tmp_path):
    (tmp_path / "model.py").write_text(
        "import logging\nlog = logging.getLogger(__name__)\nlog.addHandler(logging.StreamHandler())"
    )
    _, worker = send(
        tmp_path,
        "import model",
        "import logging; settings.on_import('logging'); import model; model.log.warning('once')",
    )
    assert worker.stderr == "once\n"


@pytest.mark.parametrize(
    ("handler", "logged", "warns"),
    [
        ("behind_a_queue()", "queued hello", False),
        ("logging.handlers.MemoryHandler(9, target=logging.StreamHandler())", "hello", False),
        ("formatted(Shouting())", "HELLO", False),
        ("formatted(Unpicklable('%(colour)s[%(message)s]'))", "[hello]", False),
        ("RichHandler(console=Console(stderr=True))", "WARNING  hello", False),
        ("Elsewhere()", "hello", True),
    ],
)
def test_other_handlers_get_the_nearest_thing(tmp_path, handler, logged, warns):
    script, worker = send(
        tmp_path,
        f"""
        import logging.handlers, queue, threading
        from rich.console import Console
        from rich.logging import RichHandler
        class Elsewhere(logging.Handler):
            def emit(self, record): pass
        class Shouting(logging.Formatter):
            def format(self, record): return super().format(record).upper()
        class Unpicklable(logging.Formatter):
            lock = threading.Lock()
        def formatted(formatter):
            handler = logging.StreamHandler()
            handler.setFormatter(formatter)
            return handler
        def behind_a_queue():
            records, handler = queue.Queue(), formatted(logging.Formatter("queued %(message)s"))
            logging.handlers.QueueListener(records, handler).start()
            return logging.handlers.QueueHandler(records)
        logging.root.addHandler({handler})
        """,
        "import logging; settings.on_import('logging'); logging.warning('hello')",
    )
    (line,) = worker.stderr.splitlines()
    assert line.endswith(logged)
    assert ("Elsewhere cannot be copied" in script.stderr) if warns else not script.stderr


def test_the_handlers_of_pytest_stay_behind(caplog):
    loggers, *_ = settings.read().get(settings.LOGGING, [()])
    assert caplog.handler
    assert not [handlers for name, *_, handlers in loggers if name == "" and handlers]


# Settings that the table lacks

LIBRARY = """
import types
size, table = 1, {"mode": "slow"}
config = types.SimpleNamespace(depth=1, update=lambda *_, **__: None)
def get_config(): return config
def set_size(size): pass
def set_seed(seed): pass
def set_num_threads(count): pass
def set_node_attributes(graph, value): pass
def setdiff1d(a, b): pass
"""


@pytest.fixture
def installed(tmp_path, monkeypatch):
    folder = tmp_path / "site-packages"
    folder.mkdir()
    (folder / "lib.py").write_text(LIBRARY)
    monkeypatch.setenv("PYTHONPATH", str(folder))


def test_assignments_to_a_library_are_carried_over(tmp_path, installed):
    script, worker = send(
        tmp_path,
        """
        import lib as library
        from lib import config
        table = library.table
        def set_up():
            config.depth += 1
        library.size, library.extra = 64, float
        set_up()
        table["mode"] = {"fast": None}
        assert len(settings.counted(settings.read(), {"lib"})) == 4
        assert settings.counted(settings.read(), {"math"}) == {}
        settings.unlisted.warn_of_unlisted({"lib"})
        """,
        """
        assert "lib" not in sys.modules
        import lib
        settings.on_import("lib")
        assert settings.read() == values
        print(lib.size, lib.extra.__name__, lib.config.depth, lib.table)
        settings.apply({}, values)
        print(lib.size, hasattr(lib, "extra"), lib.config.depth, lib.table)
        """,
    )
    assert worker.stdout == "64 float 2 {'mode': {'fast': None}}\n1 False 1 {'mode': 'slow'}\n"
    assert script.stderr == worker.stderr == ""


def test_an_assignment_counts_from_when_it_has_run(tmp_path, installed):
    done = run(
        tmp_path,
        """
        import json, lib
        def sizes():
            return [value for _, value in settings.counted(settings.read(), None).values()]
        seen = [sizes()]
        for size in 2, 3:
            lib.size = size
            seen.append(sizes())
        print(json.dumps(seen))
        """,
    )
    assert json.loads(done.stdout) == [[], [2], [3]]


def warnings_for(folder, text):
    check = "def check():\n    settings.read(), settings.unlisted.warn_of_unlisted(REACHED)\n"
    start = "import os, lib, numpy as np\nREACHED = {'lib', 'numpy', 'os', 'sys'}\n"
    return run(folder, start + check + text).stderr.splitlines()


@pytest.mark.parametrize(
    "text",
    [
        "lib.set_size(2)\ncheck(); check()",
        "old = lib.set_size(2)\ncheck()",
        "lib.config.update('depth', 2)\ncheck()",
        "lib.get_config().depth = 2\ncheck()",
        "lib.size = lambda: 2\ncheck()",
        "from lib import set_size; set_size(2)\ncheck()",
        "if os.getpid(): lib.set_size(2)\ncheck()",
        "def set_up(): lib.set_size(2)\ndef main():\n    set_up()\n    check()\nmain()",
        "def main(): lib.set_size(2)\nif __name__ == '__main__':\n    main()\n    check()",
    ],
)
def test_another_setting_is_one_warning_that_names_its_line(tmp_path, installed, text):
    (warning,) = warnings_for(tmp_path, text)
    assert "script.py, line 7: " in warning
    assert "initializer=" in warning


def test_no_false_alarm(tmp_path, installed):
    text = """
        import calendar, types
        np.set_printoptions(precision=2), np.random.seed(0)
        np.seterr(all="ignore")
        np.setdiff1d([1], [2])
        np.random.set_state(np.random.get_state())
        lib.set_seed(1)
        lib.set_num_threads(2)
        graph = ax = types.SimpleNamespace(set_xlabel=print)
        lib.set_node_attributes(graph, 1)
        ax.set_xlabel("x")
        ax.size = 3
        sys.path[:] = sys.path
        os.environ["MODE"] = "fast"
        os.environ.update(MODE="slow")
        calendar.setfirstweekday(6)  # which the function does not reach
        def in_the_call(x):
            lib.config.update(depth=x)
        in_the_call(1)
        handed = [in_the_call]
        def never():
            lib.set_size(2)
        FAST = False
        if FAST:
            lib.set_size(3)
            lib.size = 3
        check()
        assert not [name for name in settings.read() if name.startswith("assigned")]
        lib.set_size(4)
        """
    assert warnings_for(tmp_path, textwrap.dedent(text)) == []
