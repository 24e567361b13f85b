"""What runs inside the user's process, whichever framework it uses."""
