"""What `harness run` and `harness chat` share."""
