"""What every kind of virtual GPU shares: the core, routing, rule combinators and stand-ins."""
