"""`swimpool secret`."""

import click

SECRET_BYTES = 32


@click.command()
def secret() -> None:
    """Print a new value for SWIMPOOL_SECRET, which runs without a shared folder need."""
    import secrets

    click.echo(secrets.token_hex(SECRET_BYTES))
