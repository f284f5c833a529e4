"""What every room needs of the interpreter and the machine: locks, lifetimes, callbacks and loads."""

__all__: list[str] = []
