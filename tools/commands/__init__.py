"""The subcommands of `convoy`. They import the compiler late, since a cache hit needs none."""
