"""Work on whole tables with a compiled program."""
