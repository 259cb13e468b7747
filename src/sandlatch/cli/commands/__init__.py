"""One module for each family of commands. Each has a typer `app`, whose commands join the top level."""
