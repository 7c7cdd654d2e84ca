"""The protocol between actors and a learner. Its rules have no socket or thread, and `client` drives them."""
