"""Finding the plain device bugs in source, without running it.

`discovery` finds the files, and `file_checks` runs the two kinds of rule on each: `flow`, which follows
values to where two devices meet, and `single_statements`.
"""
