"""`hardshot webhooks`."""

import itertools
from typing import Annotated

import typer

from hardshot.cli.terminal import err, out, table
from hardshot.client import Client
from hardshot.schemas.webhooks import EVENTS

app = typer.Typer(help="Have your events posted to a URL.", no_args_is_help=True)

WebhookId = Annotated[str, typer.Argument(metavar="ID")]


@app.command()
def create(
    url: str,
    event: Annotated[
        list[str] | None,
        typer.Option(help=f"Repeat it for several: {', '.join(EVENTS)}.", show_default="all"),
    ] = None,
) -> None:
    """Add a webhook, and print the secret that signs its requests."""
    with Client() as client:
        made = client.webhooks.create(url, event)
    err.print(f"A webhook with the id {made.id}. Its secret is shown only this once:")
    out.print(made.secret, soft_wrap=True)


@app.command("list")
def list_webhooks() -> None:
    """List your webhooks, newest first."""
    rows = table("Id", "URL", "Events")
    rows.columns[0].no_wrap = True
    with Client() as client:
        for webhook in client.webhooks.list():
            rows.add_row(webhook.id, webhook.url, ", ".join(webhook.events))
    out.print(rows)


@app.command()
def deliveries(
    webhook_id: WebhookId, limit: Annotated[int, typer.Option(min=1, max=10**6)] = 20
) -> None:
    """List a webhook's latest deliveries with their outcomes."""
    rows = table("Time (UTC)", "Event", "Status", "Attempts", "Outcome", numeric=("Attempts",))
    with Client() as client:
        for each in itertools.islice(client.webhooks.deliveries(webhook_id), limit):
            outcome = each.error or str(each.response_status or "")
            when = f"{each.created_at:%F %T}"
            rows.add_row(when, each.event, each.status, str(each.attempts), outcome)
    out.print(rows)


@app.command()
def delete(webhook_id: WebhookId) -> None:
    """Delete a webhook with its deliveries."""
    with Client() as client:
        client.webhooks.delete(webhook_id)
    err.print("Deleted.")
