"""From PyTorch's error to a finding, alike on virtual and real GPUs. `entry.py` is the way in.

recognition   decides whether an error is a device error, and makes it a `Failure`
refusals      has one record for each kind of failure, which says how to take the next steps
strays        decides which operands are in the wrong place
evidence      gathers what is known about them
causes        finds the line to look at
finding       puts the finding together
"""
