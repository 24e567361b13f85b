"""Where each tensor came from, who holds it, and what a failing call was given."""
