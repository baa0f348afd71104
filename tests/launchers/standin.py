"""Stand-ins for the commands of schedulers that cannot be installed. They really start elements.

    standin.py FOLDER SCHEDULER COMMAND [ARGUMENT]...

Each takes the vendor's syntax, as far as it is used, and refuses anything else. Elements start in
the root folder with a bare environment. Files in FOLDER change what they do:

    refuse     submissions fail with its text
    hold       nothing starts
    unlisted   bjobs knows no job, as when a query port lags, and adds a line to it each time
    version    the version of LSF or PBS
    per_task   LSF has RESOURCE_RESERVE_PER_TASK
"""

import contextlib
import fcntl
import getopt
import json
import os
import re
import shlex
import sys
import time

FOLDER, SCHEDULER, COMMAND, *ARGUMENTS = sys.argv[1:]
BARE = {"PATH": "/usr/bin:/bin"}
IDLE_SLOT_LIMIT = 300  # Torque's


def has(name):
    return os.path.exists(f"{FOLDER}/{name}")


def version(default):
    if not has("version"):
        return default
    with open(f"{FOLDER}/version") as file:
        return file.read()


def is_before(*numbers):
    return tuple(map(int, version("99").split("."))) < numbers


def fail(text, status=1):
    print(text, file=sys.stderr)
    sys.exit(status)


def need(pattern, text):
    return re.fullmatch(pattern, text) or fail(f"{COMMAND}: illegal value: {text}", 2)


@contextlib.contextmanager
def jobs():
    with open(f"{FOLDER}/jobs", "a+") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        file.seek(0)
        found = json.loads(file.read() or "{}")
        yield found
        file.truncate(0)
        json.dump(found, file)


def check_door():
    with open(f"{FOLDER}/attempts", "a") as file:
        file.write(json.dumps([COMMAND, *ARGUMENTS]) + "\n")
    if has("refuse"):
        with open(f"{FOLDER}/refuse") as file:
            fail(file.read())


def create(**job):
    check_door()
    with jobs() as known:
        number = str(101 + len(known))
        known[number] = {"states": {}, **job}
    return number


def enqueue(number, count, at_once, line, variables):
    """`line` and `variables` are functions of the index."""
    with jobs() as known:
        known[number]["states"] = {str(index): "pending" for index in range(1, int(count) + 1)}
        if SCHEDULER == "torque":
            unmade = list(known[number]["states"])[IDLE_SLOT_LIMIT:]
            known[number]["states"] |= dict.fromkeys(unmade, "unmade")
    if os.fork():
        return
    os.setsid()
    os.chdir(FOLDER)
    for fd in range(3):
        os.dup2(os.open(os.devnull, os.O_RDWR), fd)
    running, pending = {}, True
    while running or pending:
        with jobs() as known:
            states = known[number]["states"]
            for pid in [pid for pid in running if os.waitpid(pid, os.WNOHANG)[0]]:
                states[running.pop(pid)] = "done"
            pending = [index for index, state in states.items() if state == "pending"]
            room = 0 if os.path.exists("hold") else int(at_once or count) - len(running)
            for index in pending[:room]:
                command = ["sh", "-c", f"cd /\n{line(index)}"]
                pid = os.posix_spawn("/bin/sh", command, BARE | variables(index), setpgroup=0)
                running[pid], states[index] = index, "running"
                make_next(states)
                known[number].setdefault("pids", {})[index] = pid
        time.sleep(0.1)
    os._exit(0)


def make_next(states):
    if index := next((index for index, state in states.items() if state == "unmade"), None):
        states[index] = "pending"


def listing(number, unknown, status=1):
    """Only LSF remembers a job that has ended."""
    with jobs() as known:
        job = known.get(number)
    if not job or (set(job["states"].values()) == {"done"} and SCHEDULER != "lsf"):
        fail(unknown, status)
    return job["name"], [pair for pair in job["states"].items() if pair[1] != "unmade"]


def kill(number, indices):
    """Without indices, the whole job."""
    with jobs() as known:
        states = known[number]["states"]
        for index in map(str, indices or states):
            if states[index] == "running":
                os.killpg(known[number]["pids"][index], 9)
            elif states[index] == "pending":
                make_next(states)
            elif states[index] == "unmade":
                continue
            states[index] = "done"


def expand(spans):
    ends = (span.split("-") for span in spans.split(","))
    return [index for span in ends for index in range(int(span[0]), int(span[-1]) + 1)]


def lsf_lsid():
    print(f"IBM Spectrum LSF Standard {version('10.1.0.13')}, Apr 15 2022")


def lsf_bparams():
    need("-a", *ARGUMENTS)
    print(f"\tRESOURCE_RESERVE_PER_TASK = {'Y' if has('per_task') else 'N'}")


def lsf_reserved(pattern, tasks):
    """How much of a resource each element takes."""
    found = re.search(rf"{pattern}(\d+)(?:MB)?(/host)?", " ".join(ARGUMENTS))
    if found and found[2] and is_before(10, 1, 0, 9):
        fail("Bad resource requirement syntax. Job not submitted.", 255)
    return found and int(found[1]) * (tasks if has("per_task") and not found[2] else 1)


def lsf_bsub():
    words = ["-G" if word == "-gpu" else word for word in ARGUMENTS]
    options = dict(getopt.getopt(words, "J:o:n:R:M:W:q:P:G:")[0])
    reserved = [lsf_reserved(name, int(options.get("-n", 1))) for name in ("num=", "mem=")]
    name, count, at_once = need(r"([\w.-]+)\[1-(\d+)\](?:%(\d+))?", options["-J"]).groups()
    need(r"(\d+:)?\d+", options.get("-W", "1"))
    need(r"\d+[KMG]B", options.get("-M", "1MB"))
    script, number = sys.stdin.read(), create(name=name, reserved=reserved)
    ours = {"LSB_JOBID": number, "LSB_DJOB_NUMPROC": options.get("-n", "1")}
    enqueue(number, count, at_once, lambda _: script, lambda i: ours | {"LSB_JOBINDEX": i})
    queue = f"queue <{options['-q']}>" if "-q" in options else "default queue <normal>"
    print(f"Maintenance on the 24th: see <2024>\nJob <{number}> is submitted to {queue}.")


def lsf_bjobs():
    number = need(r"-noheader -o jobindex stat job_name (\d+)", " ".join(ARGUMENTS))[1]
    if has("unlisted"):
        with open(f"{FOLDER}/unlisted", "a") as file:
            print(number, file=file)
        fail(f"Job <{number}> is not found", 255)
    name, states = listing(number, f"Job <{number}> is not found", 255)
    for index, state in states:
        print(index, {"pending": "PEND", "running": "RUN"}.get(state, "DONE"), f"{name}[{index}]")


def lsf_bkill():
    number, spans = need(r"(\d+)(?:\[([\d,-]+)\])?", *ARGUMENTS).groups()
    kill(number, spans and expand(spans))


def qsub(banner, letters, flag, resources, variables):
    if ARGUMENTS == ["--version"]:
        print(banner, file=sys.stdout if SCHEDULER == "pbs" else sys.stderr)
        return
    pairs = getopt.getopt(ARGUMENTS, f"N:S:j:o:r:l:q:A:{letters}")[0]
    options = dict(pairs)
    asked = [need(rf"walltime=\d+:\d\d:\d\d|{resources}", v)[0] for k, v in pairs if k == "-l"]
    cpus = [*re.findall(r"(?:ncpus|ppn)=(\d+)", " ".join(asked)), "1"][0]
    count, at_once = need(r"1-(\d+)(?:%(\d+))?", options.get(flag, "1-1")).groups()
    if SCHEDULER == "pbs" and flag in options and (count == "1" or (at_once and is_before(21))):
        fail("qsub: illegal -J value", 2)
    script, number = sys.stdin.read(), create(name=options["-N"], plain=flag not in options)

    def ours(index):
        if flag not in options:
            return {"PBS_JOBID": f"{number}.head", variables[1]: cpus}
        return {"PBS_JOBID": f"{number}[{index}].head", variables[0]: index, variables[1]: cpus}

    enqueue(number, count, at_once, lambda _: script, ours)
    print(f"{number}{'[]' * (flag in options)}.head")


def pbs_qsub():
    chunk = r"select=1(:(ncpus=\d+|ngpus=\d+|mem=\d+mb))+"
    qsub(f"pbs_version = {version('22.05.11')}", "J:", "-J", chunk, ("PBS_ARRAY_INDEX", "NCPUS"))


def torque_qsub():
    node = r"nodes=1(:(ppn|gpus)=\d+)+|mem=\d+mb"
    qsub("Version: 6.1.3\nCommit: 0", "t:", "-t", node, ("PBS_ARRAYID", "PBS_NUM_PPN"))


def pbs_qstat():
    job, number, is_array = need(r"-f -t ((\d+)(\[\])?\.head)", " ".join(ARGUMENTS)).groups()
    name, states = listing(number, f"qstat: Unknown Job Id {job}", 153)
    pro = SCHEDULER == "pbs"
    rows = [(job, name, "Q")] if pro and is_array else []
    for index, state in states:
        letter = {"pending": "Q", "running": "R"}.get(state, "X" if pro else "C")
        element = f"{number}[{index}].head" if is_array else job
        rows.append((element, name if pro else f"{name}-{index}", letter))
    for row in rows:
        print("Job Id: {}\n    Job_Name = {}\n    job_state = {}\n    queue = work\n".format(*row))


def pbs_qdel():
    for job in ARGUMENTS:
        number, index = need(r"(\d+)(?:\[(\d*)\])?\.head", job).groups()
        kill(number, index and [index])


torque_qstat = pbs_qstat


def torque_qdel():
    if ARGUMENTS[0] != "-t":
        return pbs_qdel()
    spans, number = need(r"-t ([\d,-]+) (\d+)\[\]\.head", " ".join(ARGUMENTS)).groups()
    return kill(number, expand(spans))


def hpcpack_job():
    verb, *words = ARGUMENTS
    flags = [word for word in words if re.fullmatch(r"/\w+(:.*)?", word)]
    options = {flag.partition(":")[0]: flag.partition(":")[2] for flag in flags}
    rest = [word for word in words if word not in flags]
    for name in options:
        allowed = {
            "new": "jobname|numcores|estimatedprocessmemory|nodegroup|projectname",
            "add": "name|parametric|numcores|runtime",
            "submit": "id",
            "listtasks": "expand",
        }
        need(f"/({allowed[verb]})", name)
    if verb == "new":
        cores = int(need(r"\d+-(\d+)", options.get("/numcores", "0-0"))[1])
        print(f"Created job, ID: {create(cores=cores)}")
    elif verb == "add":
        need(r"\d+:\d+:\d+", options.get("/runtime", "0:0:1"))
        with jobs() as known:
            known[rest[0]] |= {"name": options["/name"], "line": " ".join(rest[1:]), **options}
        print(f"Task {rest[0]}.1 added.")
    elif verb == "submit":
        number = options["/id"]
        with jobs() as known:
            job = known[number]
        ours = {"CCP_JOBID": number, "CCP_TASKID": "1", "CCP_NUMCPUS": job["/numcores"]}
        enqueue(
            number,
            need(r"1-(\d+):1", job["/parametric"])[1],
            job["cores"] // int(job["/numcores"]),
            lambda index: job["line"].replace("*", index),
            lambda index: ours | {"CCP_TASKINSTANCEID": index},
        )
        print(f"Job has been submitted. ID: {number}.", end="\r\n")
    else:
        name, states = listing(rest[0], "The specified Job ID is not valid.")
        for suffix, state in [("", "pending"), *((f".{i}", state) for i, state in states)]:
            shown = {"pending": "Queued", "running": "Running"}.get(state, "Finished")
            for row in ("Task Id", f"{rest[0]}.1{suffix}"), ("State", shown), ("Task Name", name):
                print("{:33}: {}".format(*row), end="\r\n")
            print(end="\r\n")


def hpcpack_task():
    number, index = need(r"cancel (\d+)\.1(?:\.(\d+))?", " ".join(ARGUMENTS)).groups()
    kill(number, index and [index])


def scyld_beomap():
    count = int(need(r"--np (\d+) --no-local", " ".join(ARGUMENTS))[1])
    check_door()
    print(":".join(str(index % 3) for index in range(count)))


def scyld_bpsh():
    need(r"[0-2]", ARGUMENTS[0])
    os.chdir("/")
    os.execve(ARGUMENTS[1], ARGUMENTS[1:], BARE)


def flux_flux():
    verb, *words = ARGUMENTS
    known = ["cc=", "job-name=", "cores-per-task=", "time-limit=", "queue=", "name=", "filter="]
    pairs, rest = getopt.getopt(words, "", [*known, "no-header", "format=", "count="])
    options = dict(pairs)
    if verb == "submit":
        number, count = create(name=options["--job-name"]), need(r"1-(\d+)", options["--cc"])[1]
        line = f"exec {shlex.join(rest)}"
        enqueue(number, count, 2, lambda i: line.replace("{cc}", i), lambda i: {"FLUX_JOB_CC": i})
        print(*(f"f{number}x{index + 1}" for index in range(int(count))), sep="\n")
    elif verb == "jobs":
        with jobs() as found:
            for number, job in found.items():
                for index, state in job["states"].items():
                    if (job["name"], state) == (options["--name"], options["--filter"]):
                        print(f"f{number}x{index}")
    else:
        for job in rest or fail("flux-cancel: no job ids"):
            number, index = need(r"f(\d+)x(\d+)", job).groups()
            kill(number, [index])


if __name__ == "__main__":
    try:
        globals()[f"{SCHEDULER}_{COMMAND}"]()
    except getopt.GetoptError as error:
        fail(f"{COMMAND}: {error}", 2)
