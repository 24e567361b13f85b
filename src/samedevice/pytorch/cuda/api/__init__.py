"""`torch.cuda` and its relatives. Most of it is torch's own Python, over natives that are supplied here."""
