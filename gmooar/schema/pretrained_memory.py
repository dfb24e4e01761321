"""The pretrained models of a run."""

from gmooar.schema.run import RunSpec


def pretrained_models(spec: RunSpec) -> list[str]:
    return spec.problem.pretrained_models()
