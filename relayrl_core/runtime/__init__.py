"""Acting, recording and learning, apart from any run folder."""
