"""EKS, with an IAM policy and machines of no node group."""

from nodepools_eks.emulator import EksEmulator, queries
from nodepools_eks.emulator.replies import members, query_result


class Eks(EksEmulator):
    def set_up(self):
        super().set_up()
        self.other_machines = {}
        """The role of each instance that is in no node group."""
        self.denied, self.allowed_by_tag = set(), set()
        """IAM actions that the caller lacks, and that it has only under a condition."""

    def machine_roles(self):
        return super().machine_roles() | self.other_machines

    def handle(self, request):
        if (action := self.action(request)) in self.denied:
            return self.refusal("denied", request)
        if action == "iam:SimulatePrincipalPolicy" and (self.denied or self.allowed_by_tag):
            return query_result("SimulatePrincipalPolicy", self._simulate(queries.form_of(request)))
        return super().handle(request)

    def _simulate(self, form):
        (resource,) = members(form, "ResourceArns")
        results = []
        for action in members(form, "ActionNames"):
            # A simulation knows no tags, so it denies what a policy allows only by one.
            by_tag = action in self.allowed_by_tag
            decision = "implicitDeny" if by_tag or action in self.denied else "allowed"
            specific = {
                "EvalResourceName": resource,
                "EvalResourceDecision": decision,
                "MissingContextValues": ["aws:ResourceTag/team"] if by_tag else [],
            }
            result = {"EvalActionName": action, "EvalDecision": decision}
            results.append(result | {"ResourceSpecificResults": [specific]})
        return {"EvaluationResults": results, "IsTruncated": False}
