"""The protocol between actors and a learner. The rules use no socket or thread; `client` drives them."""
