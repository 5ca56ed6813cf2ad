"""The Python interface, on which the command line stands. One module a command."""
