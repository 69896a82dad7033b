"""Functions of strings alone: lines, structure, quotes and markers."""
