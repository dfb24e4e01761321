"""The formats of saved models and checkpoints, and the upgrade of earlier ones."""
