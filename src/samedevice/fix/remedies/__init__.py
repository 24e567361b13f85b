"""The kinds of edit that `samedevice fix` knows.

A remedy is a public function of a module here, other than `placing` and `table`. It is given a `LocatedBug`,
yields its variants best first, and yields nothing where it does not apply. `table` says which codes it is
tried for, and `tests/integration/fix/repairs.txt` must have a case for it.
"""
