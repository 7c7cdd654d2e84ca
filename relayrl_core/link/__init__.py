"""The protocol between actors and a learner, free of sockets, threads and clocks."""
