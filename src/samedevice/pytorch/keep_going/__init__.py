"""`--keep-going`: make a failing call as the program meant it, and record its finding."""
