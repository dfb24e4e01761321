"""The user's own PyTorch module, with their losses and data loaders."""
