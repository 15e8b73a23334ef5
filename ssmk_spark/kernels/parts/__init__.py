"""The parts that a kernel sums: `base.py` holds their interface, and each other file one kind."""
