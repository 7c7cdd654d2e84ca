"""Child processes, the jobs that they are given, forks and signals."""
