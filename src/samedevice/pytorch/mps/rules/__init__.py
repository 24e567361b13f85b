"""What each MPS operator accepts, and what it says otherwise.

No Mac was at hand. The rules come from the installed release's tables, from PyTorch's source, and from the
messages in its wheels for macOS. Where those leave a doubt, the call is accepted.
"""

from samedevice.pytorch.mps.rules import dtypes, layers, more_dtypes, operators, placement, sizes

__all__ = ["dtypes", "layers", "more_dtypes", "operators", "placement", "sizes"]
