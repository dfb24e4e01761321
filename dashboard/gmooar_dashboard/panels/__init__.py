"""What the Explore tab shows for each kind of problem. `base.py` has the interface, and `registry.py` picks a panel."""
