"""Libraries around torch that need a GPU of their own. Each has a module, which acts once it is imported."""
