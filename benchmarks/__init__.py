"""Speed, memory and learning, measured beside the peers. See docs/benchmarks.md."""
