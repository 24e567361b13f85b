"""Supplying flash-attn and xformers to the programs that have them on a GPU machine, and to no others."""
