"""The compiler: it builds programs, scores them, and owns the format of their folders."""
