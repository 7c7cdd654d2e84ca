"""What `relayrl serve` and an agent's child learner are made of."""
