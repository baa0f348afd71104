"""`swimpool sh --template`."""

import subprocess

import pytest

from swimpool.commands.parsing import parse
from swimpool.commands.templates import Template
from tests.commands.lists import ran

CELLS = [
    "a b",
    "it's",
    '"',
    "$HOME",
    "`id`",
    "$(id)",
    "; id #",
    "*",
    "\\",
    "2",
    "a\nb",
    "{x}",
    " é ",
]
ROWS = [("1.50", "a b"), ("007", "c,d")]


def commands(template, text):
    data = text if isinstance(text, bytes) else text.encode()
    return [command for _, command in parse(data, "t.csv", Template(template))]


@pytest.mark.parametrize(
    "template",
    [
        "printf %s {x}",
        "printf %s '{x}'",
        'printf %s "{x}"',
        ": a[0] 2>&1; [[ a ]] && [ -n {x} ] && printf %s {x}",
        'printf %s "$nothing{x}${nothing}"',
        'printf %s "$(printf %s {x})"',
        'printf %s "$(printf %s "{x}")"',
        ": 'a$' \"b$'\" \\' $((1 << 2)) `:` ${a:-b}; (printf %s {x}>&1) # it's",
    ],
)
def test_a_cell_stays_text_wherever_it_stands(template):
    script = "".join(f"{Template(template).fill({'x': cell})}\nprintf '\\0'\n" for cell in CELLS)
    printed = subprocess.run(["bash", "-c", script], capture_output=True, text=True).stdout
    assert printed.split("\0")[:-1] == CELLS


def test_the_braces_of_the_shell_and_of_awk_are_left_alone():
    template = "echo {} {1..3} {a,b} ${HOME} \\{} {{}} | awk '{print $1} {{print}}'"
    assert commands(template, " #a b \r\n\r\nc\\") == [
        f"echo '{line}' {{1..3}} {{a,b}} ${{HOME}} \\{{}} {{}} | awk '{{print $1}} {{print}}'"
        for line in ("#a b", "c\\")
    ]


@pytest.mark.parametrize(
    "saved",
    [
        'T,name\n1.50,a b\n007,"c,d"\n',
        "\ufeffname;T;\r\na b;1.50;\r\n;;\r\nc,d;007;\r\n",
        "T\tname\r1.50\ta b\r007\tc,d".encode("utf-16"),
        'sep=;\nT;name\n1.50;a b\n007;"c,d"',
        'Runs of May,\n\n T , name \n1.50, a b \n007, "c,d"\n',
        '"","T","name"\n"1",1.50,"a b"\n"2",007,"c,d"\n',
    ],
)
def test_a_table_is_read_as_spreadsheets_save_it(saved):
    assert commands("f {T} {name}", saved) == [f"f '{t}' '{name}'" for t, name in ROWS]


@pytest.mark.parametrize(
    ("saved", "last", "warning"),
    [
        ('a;b\n" x ";1,5', "f ' x ' '1,5'", "line 2 of t.csv has 1,5"),
        ("a,b\n1,2\n,3", "f '' '3'", "line 3 of t.csv has nothing in the column a"),
        ("a,b\nx,K\ny,1\nz,.2", "f 'z' '.2'", "line 2 of t.csv has 'K' among the numbers of b"),
        ("a,b\n1,1\n2,2\nTotal,3", "f 'Total' '3'", "line 4 of t.csv has 'Total'"),
    ],
)
def test_a_doubtful_cell_stays_as_it_is_and_gets_a_warning(capfd, saved, last, warning):
    assert commands("f {a} {b}", saved)[-1] == last
    assert warning in capfd.readouterr().err


@pytest.mark.parametrize(
    ("template", "saved", "cause"),
    [
        ("f {t}", "T,name\n1,a", "no column 't'. Its header is 'T', 'name'"),
        ("f {t}", "Runs\nT;name\n1;a", "Its header is 'T', 'name'"),
        ("f {} {.}", "a.dat", "GNU parallel"),
        ("f {T}", "T,T\n1,2", "several columns"),
        ("f {T}", "T,name\n1,5,a", "line 2 of t.csv has 3 cells"),
        ("f {T}", "T,name\n1,a\nTotal", "line 3 of t.csv has 1 cell"),
        ("f {T}", "T,name\n1,a\nT,name", "repeats the header"),
        ("f {T}", 'T,name\n1,"a\n2,b', "the row on line 2"),
        ("f {T}", b"T,name\n1,caf\xe9", "line 2 of t.csv is not UTF-8"),
        ("f {T}", b"PK\3\4", "Save it as CSV"),
        ("f {T} ${name}", "T,name\n1,a", "variable of the shell"),
        ("f", "a", "no placeholder"),
        ("f {} {T}", "T\n1", "both"),
        ("f '{T}", "T\n1", "does not close"),
        *((t, "T\n1", "running as code") for t in ("$(({T}))", "`f {T}`", "${a:-{T}}", "f # {T}")),
        *((t, "T\n1", "running as code") for t in ("(({T} > 1))", "[[ {T} -gt 3 ]]", "$[{T}]")),
        *((t, "T\n1", "running as code") for t in ("a[{T}]=1", "f >& {T}.log")),
        ("f {1}", "1\n2", "GNU parallel"),
        ("cat <<E\n{T}\nE", "T\n1", "running as code"),
        ('"$(case a in a) f {T};; esac)"', "T\n1", "running as code"),
    ],
)
def test_what_cannot_be_read_for_sure_is_refused(template, saved, cause):
    with pytest.raises(ValueError, match=cause):
        commands(template, saved)


def test_a_launch_runs_a_table_and_only_new_rows_run_again(farm):
    table, template = farm.folder / "t.csv", "echo {T} >> ran.log; echo {name}"
    table.write_text("T,name\n1,a b\n2,$c\n")
    wrong = farm.command("launch", "--on=local", "-n1", "--sh", table, "--template", "echo {t}")
    assert wrong.wait() == 1 and "no column 't'" in wrong.err
    first = farm.command("launch", "--on=local", "-n1", "--sh", table, "--template", template)
    assert (first.wait(), first.out) == (0, "a b\n$c\n")
    table.write_text("T;name\n1;a b\n3;d\n2;$c\n")
    second = farm.command("sh", "--template", template, table)
    assert (second.wait(), second.out) == (0, "a b\nd\n$c\n")
    assert "reused 2 results" in second.err and ran(farm) == dict.fromkeys("123", 1)
