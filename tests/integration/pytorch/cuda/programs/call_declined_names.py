"""Call each declined name that this release of torch has, and print what came of it as JSON."""

import functools
import json

import torch

import samedevice
from samedevice.pytorch.cuda.api.declined import DECLINED

calls = []
for needed, paths in DECLINED.items():
    for path in paths.split():
        declined = functools.reduce(lambda owner, name: getattr(owner, name, None), path.split("."), torch)
        if declined is None:
            continue
        try:
            declined()
        except samedevice.CannotSimulate as error:
            calls.append({"path": path, "needed": needed, "refusal": str(error)})
        except Exception as error:
            calls.append({"path": path, "needed": needed, "instead": repr(error)})
        else:
            calls.append({"path": path, "needed": needed, "instead": "it returned"})
print(json.dumps(calls))
