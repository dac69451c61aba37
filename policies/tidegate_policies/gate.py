"""Decides whether a call may run: scope, intent and impact, then rules, then clearance."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from tidegate_policies.expressions import ExpressionError
from tidegate_policies.impact import IMPACTS, Impact, exceeds
from tidegate_policies.policy import Policy, Rule


@dataclass(frozen=True)
class Authority:
    principal: str
    intent: Impact
    labels: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Allow:
    pass


@dataclass(frozen=True)
class Deny:
    """`reason` is for people. A model must never see it."""

    reason: str


class Gate:
    """With no policy every tool is in scope, and the intent still binds. Threads may share a gate."""

    def __init__(self, policy: Policy | None) -> None:
        self._policy = policy
        self._rules: dict[str, list[Rule]] = {}
        for rule in policy.rules if policy else ():
            for tool in rule.tools:
                self._rules.setdefault(tool, []).append(rule)

    def covers(self, authority: Authority, tool: str, impact: Impact | None) -> Allow | Deny:
        """Checks what needs no arguments. While the impact is not known, that is the scope alone."""
        if authority.intent not in IMPACTS:
            return Deny(f"the run's intent is not one of {', '.join(IMPACTS)}")
        if impact is not None and impact not in IMPACTS:
            return Deny(f"the call's impact is not one of {', '.join(IMPACTS)}")
        needs = []
        if impact is not None and exceeds(impact, authority.intent):
            needs.append(f'needs intent "{impact}", but the run has "{authority.intent}"')
        if self._policy is not None:
            needs += _policy_needs(self._policy, authority.principal, tool, impact)
        return Deny("; and ".join(needs)) if needs else Allow()

    def check(self, authority: Authority, tool: str, impact: Impact, args: Mapping[str, Any]) -> Allow | Deny:
        """Checks everything, and denies on any error. It blocks while clearance is asked."""
        try:
            if impact is None:
                return Deny("the call's impact is not known")
            verdict = self.covers(authority, tool, impact)
            if isinstance(verdict, Deny):
                return verdict
            reason = self._rule_against(authority, tool, args) or self._objection(authority, tool, args)
        except Exception as error:
            return Deny(f"the gate failed ({type(error).__name__})")
        return Deny(reason) if reason else verdict

    def asks_outside(self, tool: str) -> bool:
        """Whether `check` waits for the clearance endpoint."""
        clearance = self._policy.clearance if self._policy else None
        return clearance is not None and (clearance.tools is None or tool in clearance.tools)

    def _rule_against(self, authority: Authority, tool: str, args: Mapping[str, Any]) -> str | None:
        scope = {"args": args, "principal": authority.principal, "labels": authority.labels}
        for rule in self._rules.get(tool, ()):
            if rule.when is None:
                return f"denied by rule {rule.number} of the policy"
            try:
                if rule.when.holds(scope):
                    return f"denied by rule {rule.number} of the policy: {rule.when.text}"
            except ExpressionError as error:
                return f"denied because rule {rule.number} of the policy failed: {error}"
        return None

    def _objection(self, authority: Authority, tool: str, args: Mapping[str, Any]) -> str | None:
        clearance = self._policy.clearance if self._policy else None
        if clearance is None or not self.asks_outside(tool):
            return None
        # Importing httpx would slow the start of every worker.
        from tidegate_policies.clearance import objection

        return objection(clearance.url, clearance.timeout_ms, tool, args, authority.principal)


def _policy_needs(policy: Policy, name: str, tool: str, impact: Impact | None) -> list[str]:
    principal = policy.principals.get(name)
    if principal is None:
        return [f'needs a principal that the policy knows, but the run has "{name}"']
    if not any(tool in scope.tools for scope in principal.scopes):
        holders = ", ".join(f'"{scope.name}"' for scope in policy.scopes.values() if tool in scope.tools)
        return [f'needs a scope with {tool} ({holders or "the policy has none"}), but principal "{name}" has none']
    if impact is None:
        return []
    needs = []
    if exceeds(impact, principal.max_intent):
        needs.append(f'needs max_intent "{impact}", but principal "{name}" has "{principal.max_intent}"')
    # The lowest cap binds all the principal's tools, including those of its other scopes.
    for scope in principal.scopes:
        if exceeds(impact, scope.max_impact):
            needs.append(f'needs max_impact "{impact}", but scope "{scope.name}" has "{scope.max_impact}"')
    return needs
