"""What runs in the process that loads the library, in place of a GPU and an application."""
