"""One conditioned run beside a sweep of loss weights."""
