"""What each real API refuses, in its own words. Rules that differ from model to model are left out."""
