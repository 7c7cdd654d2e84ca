"""`relayrl serve` and `relayrl collect`, and what a server plugin is given."""
