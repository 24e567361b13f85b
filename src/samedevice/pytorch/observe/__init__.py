"""What a GPU hides: memory that runs out, races, silent mistakes, copies and waits.

These modules only listen. They write notes and report incidents, and change nothing that the program sees.
"""
