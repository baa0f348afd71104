"""The same contract when the calls are on other peers."""


def run_on_two_peers(farm, text):
    farm.write(text)
    peers = farm.start_many(2)
    farm.open("joined")
    return farm.finish(peers).split()


def test_calls_that_another_peer_holds_are_cancelled(farm):
    text = """
        def step(x):
            note(x)
            open(f"{os.getpgrp()}.busy", "w").close()
            hold("go")
            return x

        with swimpool.Pool() as pool:
            hold("joined")
            futures = [pool.submit(step, x) for x in range(40)]
            results = pool.map(step, range(100, 200), timeout=0)
            while sum(name.endswith(".busy") for name in os.listdir()) < 2:
                time.sleep(0.02)
            try:
                next(results)
            except TimeoutError:
                pass
            kept = [future for future in futures if not future.cancel()]
            assert all(future.running() for future in kept)
            open("go.gate", "w").close()
            print(*(future.result() for future in kept))
    """
    kept = run_on_two_peers(farm, text)
    notes = farm.notes()
    assert len({note.element for note in notes}) == len(notes) == 2
    assert sorted(kept) == sorted(note.what for note in notes if int(note.what) < 100)


def test_results_errors_and_later_pools(farm):
    text = """
        import dataclasses

        @dataclasses.dataclass
        class Point:
            x: int

        class Refused(Exception):
            pass

        def refuse():
            raise Refused

        def load(value):
            global name
            name = value

        def meet(_):
            # Each call waits for the other, so that both peers make one.
            open(f"{name}-{os.getpgrp()}", "w").close()
            while sum(file.startswith(f"{name}-") for file in os.listdir()) < 2:
                time.sleep(0.02)
            return name

        with swimpool.Pool(initializer=load, initargs=["first"]) as pool:
            hold("joined")
            print(*pool.map(meet, range(2)))
            points = pool.map(Point, range(3000))
            print(type(pool.submit(refuse).exception()) is Refused)
            futures = [pool.submit(abs, x) for x in range(20)]
            print(set(pool.as_completed(futures)) == set(futures))
        print(list(points) == [Point(x) for x in range(3000)])

        with swimpool.Pool(initializer=load, initargs=["second"]) as pool:
            print(*pool.map(meet, range(2)))

        try:
            swimpool.Pool(run="elsewhere")
        except ValueError as error:
            print("run=False" in str(error))
    """
    expected = ["first", "first", "True", "True", "True", "second", "second", "True"]
    assert run_on_two_peers(farm, text) == expected
    assert not (farm.folder / "elsewhere").exists()
