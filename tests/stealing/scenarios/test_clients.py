"""A seed with no workers, and peers with no script, in simulated worlds."""

from dataclasses import replace
from random import Random

import pytest

from swimpool.p2p.wire import Received
from swimpool.sims.cluster.world import LAUNCH, World
from swimpool.sims.trace import Fate
from swimpool.sims.workload import Workload
from swimpool.stealing.config import Storage
from swimpool.stealing.protocol.events import Contacts
from swimpool.stealing.protocol.messages import Grant
from swimpool.stealing.protocol.ranges import TERM_SHIFT, Range
from swimpool.stealing.protocol.summary import NO_WORKERS
from swimpool.stealing.resources import Capacity, Size
from tests.sims.worlds import assert_finishes, finished_calls, held_by, repeated_calls

NOTEBOOK = replace(LAUNCH, id="notebook", by_hand=True)
either_storage = pytest.mark.parametrize("directory", [True, False], ids=["directory", "network"])


def client(world, launch=NOTEBOOK, interactive=True):
    return world.start(host="login", workers=0, launch=launch, interactive=interactive)


def joined(world, **settings):
    return world.start(has_script=False, launch=replace(LAUNCH, id="joined"), **settings)


def at_work(peers, directory=True, calls=120, **settings):
    world = World(Workload(calls=calls), directory=directory)
    notebook = client(world)
    world.run_until(lambda: notebook.is_seed)
    helpers = [joined(world, **settings) for _ in range(peers)]
    world.run_until(lambda: all(each.trace.first_call_at for each in helpers))
    world.run(3)
    return world, notebook, helpers


def finished_twice(world):
    finished = [each.call for each in world.trace.executions if each.fate is Fate.FINISHED]
    return len(finished) - len(set(finished))


@either_storage
def test_a_seed_with_no_workers_keeps_no_call_and_makes_none(directory):
    world, notebook, _ = at_work(3, directory)
    assert not held_by(notebook)
    assert_finishes(world)
    assert all(each.peer is not notebook.trace for each in world.trace.executions)
    assert not repeated_calls(world)


def test_calls_wait_for_the_first_peer_and_the_summary_says_so():
    world = World(Workload(calls=10))
    notebook = client(world)
    world.run(300)
    assert notebook.peer.summarize(world.now).waiting == (NO_WORKERS,)
    assert notebook.peer.backlog(world.now) == {Size(): 10}
    joined(world)
    world.run(3)
    assert notebook.peer.summarize(world.now).waiting == ()
    assert_finishes(world)


def test_the_backlog_of_a_size_counts_only_the_peers_that_have_room_for_it():
    world = World(Workload(calls=8, call_s=100, job_calls=4, sizes=(Size(), Size(1, 1))))
    notebook = client(world)
    world.capacities = (Capacity(16, 0),)
    joined(world)
    world.run(10)
    assert notebook.peer.backlog(world.now) == {Size(1, 1): 4}


@either_storage
def test_peers_with_no_script_never_begin_a_run(directory):
    world = World(Workload(calls=10), directory=directory)
    helpers = [joined(world) for _ in range(3)]
    world.run(120)
    assert not any(each.trace.terms for each in helpers)
    client(world)
    assert_finishes(world)


@either_storage
@pytest.mark.parametrize("death", ["kill", "vanish"])
@pytest.mark.parametrize("away_s", [0.1, 3, 12, 200])
def test_the_work_goes_on_without_its_client_and_no_call_is_repeated(directory, death, away_s):
    world, notebook, _ = at_work(3, directory)
    getattr(notebook, death)()
    world.run(away_s)
    assert len(finished_calls(world)) >= min(120, 2.5 * away_s)
    second = client(world)
    assert_finishes(world)
    assert not repeated_calls(world)
    assert len(second.trace.script.known_calls) == 120  # it began with the whole ledger


@either_storage
def test_a_caretaker_requeues_the_calls_of_a_peer_that_dies_while_the_client_is_away(directory):
    world, notebook, helpers = at_work(4, directory)
    notebook.kill()
    world.run_until(lambda: world.seed)
    world.run(2)
    max((each for each in helpers if not each.is_seed), key=lambda e: len(held_by(e))).kill()
    world.run_until(lambda: len(finished_calls(world)) == 120)
    assert world.trace.seeds == [notebook.trace]  # no other has begun a script
    assert not world.seed.peer.summarize(world.now).has_script


def test_calls_that_were_queued_for_nobody_are_made_by_a_peer_that_starts_later():
    world = World(Workload(calls=10))
    notebook = client(world)
    world.run(5)
    notebook.kill()
    world.run(600)
    joined(world)
    world.run_until(lambda: len(finished_calls(world)) == 10, within_s=30)


def test_a_new_client_gets_workers_that_have_loaded_nothing():
    world, notebook, helpers = at_work(2)
    notebook.kill()
    second = client(world)
    world.run_until(lambda: second.is_seed)
    world.run(5)
    since = world.now
    assert_finishes(world)
    workers = {each.worker for each in world.trace.executions if each.began_at > since}
    assert workers == {2}
    assert all(each.trace.ended_at is None or world.ended for each in helpers)


@pytest.mark.parametrize("away_s", [0.1, 3, 30])
def test_an_edited_client_does_not_carry_on_the_launch_that_its_peers_have_kept(away_s):
    world, notebook, _ = at_work(2)
    notebook.vanish()
    world.run(away_s)
    edited = replace(NOTEBOOK, id="edited", code=(("__main__", b"as edited"),))
    client(world, edited, interactive=False)
    assert_finishes(world)
    assert world.directory.claims[-1].launch.id == "edited"
    assert not finished_twice(world)


@pytest.mark.parametrize("replicas", [1, 3])
def test_with_no_directory_caretakers_make_way_for_a_script_that_has_been_edited(replicas):
    world = World(Workload(calls=400), directory=False)
    world.replicas = replicas
    first = world.start()
    world.run(5)
    for _ in range(4):
        joined(world)
    world.run(5)
    first.kill()
    world.run(30)
    edited = world.start(edited=True)
    world.run_until(lambda: edited.is_seed, within_s=30)
    assert sum(len(each.trace.terms) for each in world.elements) <= 4
    assert_finishes(world)


def test_a_client_stays_while_no_peer_has_time_for_its_calls():
    world = World(Workload(calls=2, sizes=(Size(duration_s=1000.0),)))
    notebook = client(world)
    joined(world, time_limit_s=500.0)
    world.run(60)
    joined(world)
    assert_finishes(world)
    assert world.trace.finishers == [notebook.trace]


def test_a_notebook_may_be_killed_any_number_of_times():
    world = World(Workload(calls=3))
    for _ in range(8):
        notebook = client(world)
        world.run(10)
        notebook.evict(warned=False)
        world.run(1)
    joined(world)
    client(world)
    assert_finishes(world)


def test_every_peer_with_no_script_leaves_when_it_has_been_idle():
    world, notebook, helpers = at_work(3, idle_timeout_s=60.0)
    world.term_checks.on_exit = lambda *_: None  # they are to leave a run that has not ended
    notebook.kill()
    world.run_until(lambda: not world.living, within_s=150)
    assert len(finished_calls(world)) == 120
    assert max(each.trace.ended_at for each in helpers) > 60


def test_peers_behind_a_tunnel_never_lead_and_keep_their_results_for_the_client():
    world, notebook, helpers = at_work(3, storage=Storage.REMOTE, idle_timeout_s=60.0)
    assert notebook.peer.election.seed.leadership.heirs == ()
    notebook.kill()
    world.run(3600)
    assert len(finished_calls(world)) == 120
    assert all(each.alive and not each.trace.terms for each in helpers)
    client(world)
    assert_finishes(world)
    assert not finished_twice(world)


def test_tunnels_that_open_one_after_another_repeat_no_call():
    world, notebook, (early, late) = at_work(2, calls=20, storage=Storage.REMOTE)
    notebook.kill()
    world.partition(["login"], [early.host, late.host])
    world.run(60)
    second = client(world)
    world.run(5)
    world.network.heal()
    world.partition(["login"], [late.host])
    early.deliver(Contacts((second.member,)))
    world.run(1)
    world.network.heal()
    late.deliver(Contacts((second.member,)))
    assert_finishes(world)
    assert not repeated_calls(world)


def test_calls_of_a_new_term_meet_a_fresh_worker_even_before_its_roll_call():
    world, notebook, (thief, victim) = at_work(2, calls=12)
    notebook.kill()
    world.run_until(lambda: not held_by(thief))
    world.trace.on_fault(silence=True)  # so that a finished call may run again
    (job,) = world.program.jobs.values()
    stolen = Range(job, 0, 1, hop=2 << TERM_SHIFT)
    thief.deliver(Received(victim.member, Grant((stolen,))))
    world.run(2)
    assert [each.worker for each in world.trace.by_call[0]] == [1, 2]


@pytest.mark.parametrize("seed", range(20))
def test_clients_and_their_peers_come_and_go_at_random(seed):
    rng = Random(seed)
    workload = Workload(
        calls=rng.choice((20, 150)),
        call_s=rng.choice((0.02, 1.0, 5.0)),
        job_calls=rng.choice((1, 7, 1000)),
        generations=rng.choice((1, 3)),
    )
    world = World(workload, seed=seed, directory=rng.random() < 0.7, workers=rng.choice((1, 2)))
    remote = {"storage": Storage.REMOTE}
    notebook = client(world)
    for _ in range(12):
        element = rng.choice([notebook, *world.living])
        match rng.randrange(8):
            case 0 | 1:
                joined(world, **rng.choice(({}, {}, remote)))
            case 2:
                element.kill()
            case 3:
                element.evict(warned=rng.random() < 0.5)
            case 4:
                element.vanish()
            case 5:
                element.stop()
                world.clock.at(world.now + 30 * rng.random(), element.resume)
            case _ if not notebook.alive:
                notebook = client(world)
        world.run(rng.expovariate(1 / 6))
        if world.ended:
            break
    else:
        joined(world)
        if not notebook.alive or notebook.trace.exit_cause:
            client(world)
    world.finish(within_s=2000)
    assert sorted(world.trace.finishers[0].script.results) == list(range(workload.calls))
