"""Read users' files as tables and images, and write tables. This package does not import torch."""
