"""The descriptors, a file for each kind. `descriptor.name` chooses among them by their `name`."""
