from torch import nn

from gradc.torch._refusals import Unsuitable


class Refusal(Exception):
    """What a file could not hold, and the module that does it."""

    def __init__(self, path: str | None, problem: Unsuitable) -> None:
        super().__init__(path, problem)
        self.path = path
        """None if no single module is at fault."""
        self.problem = problem
        self.only_in_training = False

    def message(self, model: nn.Module) -> str:
        kind = type(model.get_submodule(self.path or "")).__name__
        who = f"'{self.path}' ({kind})" if self.path else f"the model ({kind})"
        when = " in training mode" if self.only_in_training else ""
        remedies = [self.problem.remedy] if self.problem.remedy else []
        if self.only_in_training:
            remedies.append(f"{'Or call' if remedies else 'Call'} eval() on it before the export")
        return ". ".join([f"cannot export {who}{when}: {self.problem}", *remedies])
