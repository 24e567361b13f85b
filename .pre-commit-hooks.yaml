- id: samedevice-check
  name: samedevice check
  description: Find plain PyTorch device bugs, without running anything.
  entry: samedevice check
  language: python
  types_or: [python, jupyter]
  require_serial: true # it spreads large sets of files over the cores itself
