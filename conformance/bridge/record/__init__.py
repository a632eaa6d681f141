"""`harness record`: saving a live session as a transcript."""
