"""What the built-in file and shell tools do."""
