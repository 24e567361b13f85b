"""Repairing device bugs.

`located_bug` finds a finding's places in the source. Each of the `remedies` proposes changes for it, and
`candidates` puts those in order. `search` proves them by running the `program` on a `workspace` of edited
copies, while `suggest` offers the first one untried.
"""
