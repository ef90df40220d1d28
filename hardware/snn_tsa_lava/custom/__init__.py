"""Our own Lava processes. They lie apart, since Lava executes every file beside a process."""
