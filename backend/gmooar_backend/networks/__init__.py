"""Runs exported networks in processes of their own, and draws their outputs. No code of a user is needed."""
