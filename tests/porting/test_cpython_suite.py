"""CPython's own tests of `multiprocessing.Pool`, run from where they are installed."""

import re
import sys

import pytest

RUN = """
import multiprocessing, unittest
import swimpool.multiprocessing

multiprocessing.Pool = swimpool.multiprocessing.Pool
from test import test_multiprocessing_spawn as theirs

kinds = "Pool", "PoolWorkerErrors", "PoolWorkerLifetime"
cases = [getattr(theirs, f"WithProcessesTest{kind}") for kind in kinds]
suite = unittest.TestSuite(map(unittest.defaultTestLoader.loadTestsFromTestCase, cases))
unittest.TextTestRunner(verbosity=2).run(suite)
"""
READ_PRIVATE_FIELDS = {"test_make_pool", "test_pool_worker_lifetime", "test_resource_warning"}
EXPECTS_A_LAMBDA_TO_FAIL = {"test_unpickleable_result"}


@pytest.mark.slow
@pytest.mark.skipif(sys.version_info >= (3, 12), reason="the exceptions are listed for 3.11")
def test_cpythons_tests_pass_but_for_the_listed_ones(farm):
    pytest.importorskip("test.test_multiprocessing_spawn", reason="needs libpython3.11-testsuite")
    script = farm.spawn(sys.executable, farm.write(RUN, prelude=""))
    assert script.wait() == 0
    failed = set(re.findall(r"^(?:FAIL|ERROR): (\w+)", script.err, re.MULTILINE))
    assert failed == READ_PRIVATE_FIELDS | EXPECTS_A_LAMBDA_TO_FAIL
    assert int(re.search(r"^Ran (\d+) tests", script.err, re.MULTILINE)[1]) >= 31
