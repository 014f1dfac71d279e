"""The commands, the local broker and the supervisor."""
