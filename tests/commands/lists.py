"""Commands that show when they ran, for the `farm` fixture's folder."""

from collections import Counter

from tests.farm import wait_for


def noted(name, then=None):
    return f"echo {name} >> ran.log; {then or f'echo {name}'}"


def held(name, gate="go"):
    return noted(name, f"until [ -e {gate}.gate ]; do sleep 0.02; done; echo {name}")


def save(farm, *commands, name="commands.txt"):
    (farm.folder / name).write_text("".join(f"{command}\n" for command in commands))


def ran(farm):
    log = farm.folder / "ran.log"
    return Counter(log.read_text().split() if log.exists() else ())


def wait_for_start(farm, *names):
    wait_for(lambda: ran(farm).keys() >= set(names), f"{names} to start")


def the_run(farm):
    [farm.run] = (farm.folder / ".swimpool").iterdir()
    return farm.run
