"""What the commands do, without parsing or printing. The command, the Python interface and studies share these."""
