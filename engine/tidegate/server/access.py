"""Decides what the holder of a token may see and do. Every route that names a run comes through here."""

from collections.abc import Collection
from dataclasses import dataclass

from tidegate.app import App
from tidegate.errors import BadInput, Refused, RunNotFound
from tidegate.runs import Run
from tidegate.server.glances import Glance, Need
from tidegate.server.offers import Offers
from tidegate.server.outlines import Snapshot
from tidegate.server.tokens import Tokens
from tidegate.server.watch import Watch


class Site:
    """All that one server serves. `overseers` stand in for the policy's word where an app has no policy."""

    def __init__(self, app: App, offers: Offers, overseers: Collection[str]) -> None:
        if overseers and app.gate.principals is not None:
            raise BadInput('--overseer is for an app with no policy. In the policy, give the principal "oversees".')
        self.app = app
        self.offers = offers
        self.overseers = overseers
        self.tokens = Tokens(app.link.settings.home)
        self.watch = Watch(app)
        self.closing = False
        self.overseeing = "--overseer" if app.gate.principals is None else 'the policy\'s "oversees"'

    def has_overseer(self) -> bool:
        gate = self.app.gate
        known = gate.principals or ()
        return bool(self.overseers) or any(gate.oversees(one, other) for one in known for other in known)


@dataclass(frozen=True)
class Caller:
    site: Site
    principal: str
    token: str

    def __repr__(self) -> str:
        return f"Caller({self.principal!r})"

    @classmethod
    def holding(cls, token: str, site: Site) -> "Caller | None":
        principal, known = site.tokens.principal_of(token), site.app.gate.principals
        if principal is not None and known is not None and principal not in known:
            raise Refused(f'the policy does not know the principal "{principal}".')
        return None if principal is None else cls(site, principal, token)

    def oversees(self, glance: Glance) -> bool:
        return self._oversees(glance.principal)

    def steers(self, glance: Glance) -> bool:
        return glance.principal == self.principal or self.oversees(glance)

    def sees(self, glance: Glance) -> bool:
        return self.steers(glance) or self.principal in glance.approvers or bool(self.to_decide(glance))

    def to_decide(self, glance: Glance) -> list[Need]:
        # With no policy the engine lets a submitter approve, since it holds the key. A token's holder may be an agent.
        impartial = glance.principal != self.principal or self.oversees(glance)
        may = {"approval": impartial, "question": self.steers(glance), "doubt": self.oversees(glance)}
        return [
            need
            for need in glance.needs
            if may[need.kind] and (need.kind != "approval" or need.by is None or self.principal in need.by)
        ]

    def find(self, run_id: str) -> tuple[Run, Glance]:
        run = self._get(run_id)
        glance = self.site.watch.glance(run)
        if glance is None or not self.sees(glance):
            raise self._unseen(run_id)
        return run, glance

    def reading(self, run_id: str) -> Run:
        """As `find`, but a run's own people need not wait for all of it to be verified."""
        run = self._get(run_id)
        submitter = self.site.watch.submitter(run)
        return run if submitter and (submitter == self.principal or self._oversees(submitter)) else self.find(run_id)[0]

    def look(self, run_id: str, *, patient: bool = False) -> Snapshot:
        try:
            snapshot = self.site.watch.snapshot(self._get(run_id), patient=patient)
        except RunNotFound:
            snapshot = None
        if snapshot is None or not self.sees(snapshot.glance):
            raise self._unseen(run_id)
        return snapshot

    def steering(self, run_id: str) -> Run:
        run, glance = self._speaking(run_id)
        if not self.steers(glance):
            raise Refused("only the run's submitter, or a principal who oversees it, may do that.")
        return run

    def driving(self, run_id: str) -> Run:
        """Not even for an overseer, since a call has the submitter's authority."""
        run = self._get(run_id)
        if self.site.watch.submitter(run) != self.principal and self.find(run_id)[1].principal != self.principal:
            raise Refused("only the principal who opened the run may do that.")
        return run

    def approving(self, run_id: str, step: str) -> Run:
        """The engine checks that the step asks this principal."""
        run, glance = self._speaking(run_id, step)
        if glance.principal == self.principal and not self.oversees(glance):
            raise Refused("nobody may approve or reject a step of their own run.")
        return run

    def resolving(self, run_id: str) -> Run:
        run, glance = self._speaking(run_id)
        if not self.oversees(glance):
            raise Refused(
                f'only an overseer of "{glance.principal}" may resolve its steps. See {self.site.overseeing}.'
            )
        return run

    def _speaking(self, run_id: str, *steps: str) -> tuple[Run, Glance]:
        run = self._get(run_id)
        glance = self.site.watch.glimpse(run, steps)
        if glance is None or not self.sees(glance):
            run, glance = self.find(run_id)  # another step may let it see the run, and so learn why it is refused
        # The engine checks this too, but takes "local" for the key's holder.
        if glance.known is not None and self.principal not in glance.known:
            raise Refused(f'the policy did not know the principal "{self.principal}" when the run started.')
        return run, glance

    def _oversees(self, submitter: str) -> bool:
        return self.principal in self.site.overseers or self.site.app.gate.oversees(self.principal, submitter)

    def _get(self, run_id: str) -> Run:
        try:
            return self.site.app.get(run_id)
        except RunNotFound:
            raise self._unseen(run_id) from None

    def _unseen(self, run_id: str) -> RunNotFound:
        return RunNotFound(f'there is no run "{run_id}" that "{self.principal}" may see.')
