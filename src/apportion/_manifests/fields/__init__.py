"""The table of every field that could bear on a decision, and the checks of an input against it.

`table` says of each field, label, annotation and condition reason whether it is modelled, has no
effect on a decision, or is not modelled. `checks` warns of those that are not modelled or not in
the table. To model a field, read it and change its row.
"""
