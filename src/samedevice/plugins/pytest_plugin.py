"""The pytest plugin. Without `--samedevice` it imports no framework and changes nothing."""
