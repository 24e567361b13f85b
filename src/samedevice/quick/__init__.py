"""Quick runs, as far as they concern no framework: skipping the rounds of loops that would do nothing new.

`rewriting` makes the program's code call `hooks`. A `Loop` watches its first rounds, and then takes a skipped
round to be like them: `tallies` moves counters on, and `conditions` says which round takes a new branch.
"""
