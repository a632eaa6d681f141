"""A bridge seen from outside: launching one, playing the parties around it, and the rules it must keep."""
