"""Golden transcripts: reading, replaying, comparing and recording them."""
