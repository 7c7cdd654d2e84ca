"""Child processes and the messages between processes, which environments' workers and the live part share."""
