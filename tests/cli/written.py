"""Run directories that are written by the test, so that every figure in them is known."""

import os
from dataclasses import replace

from swimpool.p2p.wire import Member
from swimpool.stealing.claims import Claim, End, Launch
from swimpool.store.appender import Appender
from swimpool.store.directory import RunDirectory
from swimpool.store.files import Files
from swimpool.store.ledger_reader import LedgerReader
from swimpool.store.record_types import SpillOf, Stamp
from swimpool.store.terms import Terms

EPOCH_S = 1_700_000_000.0
LAUNCH = Launch("launch", True, "", ("sweep.py", "a b"), ())


def member(number, host=None):
    return Member(bytes([number]) * 16, host or f"node{number}", str(number), (), 1)


class Written:
    def __init__(self, path):
        self.path = path
        self.directory = RunDirectory(str(path), Files(print))
        self.directory.prepare()
        self.terms = Terms(self.directory)

    def lead(self, seed, launch=LAUNCH.id):
        self.claim = Claim(self.terms.refresh() + 1, seed, replace(LAUNCH, id=launch))
        term, size = self.claim.term, self.terms.claim(self.claim)
        self._ledger = Appender(self.directory.files, self.terms.path(term), size)
        reader = LedgerReader(self.directory, self.terms, LAUNCH, launch, term - 1)
        self._ledger.append([reader.read()[1]])

    def at(self, seconds, *entries):
        self._ledger.append([Stamp(EPOCH_S + seconds), *entries])

    def spill(self, peer, *entries):
        path = os.path.join(self.directory.spills, peer.id.hex())
        Appender(self.directory.files, path).append([SpillOf(self.claim.launch.id), *entries])

    def end(self, how, reason=""):
        term = self.claim.term
        self.terms.claim(replace(self.claim, term=term + 1, end=End(how, reason, term)))
