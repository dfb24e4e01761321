"""From a table and its spec to splits, targets and encoded inputs."""
