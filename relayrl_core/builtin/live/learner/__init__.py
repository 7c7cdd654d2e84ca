"""The learner's side of the link: it trains on experience that other processes send."""
