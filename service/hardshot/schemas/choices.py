"""The other ways to read an upload, which a refusal or a dry run offers."""

from pydantic import BaseModel, Field


class Choice(BaseModel):
    description: str
    parameters: dict[str, str | list[str]] = Field(
        description="Send the same upload again with these query parameters."
    )


class Table(BaseModel):
    file: str
    columns: list[str]
    used: bool
