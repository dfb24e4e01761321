"""Turn a table and its spec into splits, targets and encoded inputs."""
