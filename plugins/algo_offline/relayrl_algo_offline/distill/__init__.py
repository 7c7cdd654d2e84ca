"""The algorithm `distill`: a student acts, and learns what a teacher would have done."""
