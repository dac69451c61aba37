"""Carries each process's trips to a real Redis, and can lose them, repeat them, or fail over to an older copy."""

import socket
from zlib import crc32

import hiredis

from tidegate.errors import Unavailable
from tidegate.ledger.store import SCRIPTS
from tidegate_workers.fibers import Cell

_READS = {SCRIPTS[name].sha for name in ("read", "ending")}
_APPENDS = {SCRIPTS[name].sha for name in ("commit", "claim", "settle")}
_FAULTS = ("crash", "stall", "lost request", "lost reply", "run twice", "failover")


class Connection:
    """Several times cheaper than a client library's, and a schedule is mostly trips."""

    def __init__(self, path):
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.connect(str(path))
        self._reader = hiredis.Reader(notEnoughData=...)

    def ask(self, commands):
        self._socket.sendall(b"".join(map(hiredis.pack_command, commands)))
        replies = []
        while len(replies) < len(commands):
            if (reply := self._reader.gets()) is ...:
                self._reader.feed(self._receive())
            elif isinstance(reply, hiredis.ReplyError):
                raise reply
            else:
                replies.append(reply)
        return replies

    def close(self):
        self._socket.close()

    def _receive(self):
        if received := self._socket.recv(65536):
            return received
        raise ConnectionError("the simulator's Redis has gone")


class Storage:
    def __init__(self, simulation, connection):
        self._simulation = simulation
        self._scheduler = simulation.scheduler
        self.ask = connection.ask
        self.failovers = 0
        self.fingerprint = 0  # of all that was asked, in order
        self._journal = []
        self._blocked = []
        self._confirmed = 0  # trips of the journal that every replica has
        self.ask([("FLUSHALL",)])

    def trip(self, process, commands, confirm=False):
        simulation = self._simulation
        process.give_way()
        if commands[0][0] == "XREAD":
            self._block(process, *commands[0][2:])
            commands = commands[1:]
        # Most trips only read, and a fault beside a write tells more.
        fault = simulation.fault(_FAULTS, 2 if commands[0][1:2] and commands[0][1] in _APPENDS else 0.5)
        if fault == "lost request":
            raise Unavailable("the request was lost")
        failovers = self.failovers
        replies = self._run(commands)
        if fault == "run twice":
            process.give_way()
            replies = self._run(commands)
        written = len(self._journal)
        if fault == "crash":
            simulation.cluster.crash(process)
        elif fault == "stall":
            simulation.cluster.stall(process)
        elif fault == "failover":
            self.fail_over()
        if fault or confirm:
            process.give_way()
        if fault == "lost reply":
            raise Unavailable("the reply was lost")
        if confirm and failovers == self.failovers:
            self._confirmed = max(self._confirmed, written)
        return replies, failovers == self.failovers

    def _block(self, process, wait_ms, *streams):
        """Waits on the simulated clock, as Redis would on its own."""
        until = self._simulation.elapsed_s + wait_ms / 1000
        while self._simulation.elapsed_s < until and not self.ask([("XREAD", *streams)])[0]:
            self._blocked.append(cell := Cell(process))
            cell.take(until)

    def fail_over(self):
        """Scripts are given their time, so running the journal's start again rebuilds what a replica had."""
        kept = self._scheduler.random.randint(max(self._confirmed, len(self._journal) - 12), len(self._journal))
        self._scheduler.tell("a failover loses", len(self._journal) - kept, "trips")
        del self._journal[kept:]
        self._confirmed = kept
        self.failovers += 1
        self.ask([("FLUSHALL",), *(command for commands in self._journal for command in commands)])
        self._simulation.audit.start_over()
        self._simulation.cluster.restore_roster()

    def _run(self, commands):
        audit = self._simulation.audit
        last = commands[-1]
        script = last[1] if last[0] == "EVALSHA" else None
        if script not in _READS:
            self._journal.append(commands)
        self.fingerprint = crc32(hiredis.pack_command(last), self.fingerprint)
        if script not in _APPENDS:
            return self.ask(commands)
        # In the same trip, so that watching costs none of its own.
        watched = audit.watch(last[3])
        *replies, lines, board, due = self.ask([*commands, *watched.questions()])
        if b'"drafted"' in last[3 + last[2]]:
            self._scheduler.tally["drafts: " + ("wrong" if replies[-1][1] else "right")] += 1
        audit.saw(watched, lines, board, due)
        while self._blocked:
            self._blocked.pop().give(True)
        return replies
