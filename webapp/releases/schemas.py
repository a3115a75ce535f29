from datetime import datetime

from ninja import Field, Schema

from webapp.releases.models import Alias, Release

MAX_INTEGER = 2**31 - 1


class ReleaseIn(Schema):
    run: int = Field(ge=1, le=MAX_INTEGER)
    name: str


class ReleaseOut(Schema):
    name: str = Field(alias="registered_model.name")
    version: int
    digest: str
    aliases: list[str]
    run: int | None = Field(alias="run_id", description="Null once the run is deleted.")
    run_name: str
    step: int
    min_score: float
    class_min_scores: dict[str, float]
    created_at: datetime

    @staticmethod
    def resolve_aliases(release: Release) -> list[str]:
        return [alias.name for alias in release.aliases.all()]


class AliasIn(Schema):
    version: int = Field(ge=1, le=MAX_INTEGER)


class AliasOut(Schema):
    name: str = Field(alias="registered_model.name")
    alias: str
    version: int = Field(alias="release.version")
    digest: str = Field(alias="release.digest")
    previous_version: int | None = Field(description="The version that the alias named before its last move.")

    @staticmethod
    def resolve_alias(alias: Alias) -> str:
        return alias.name

    @staticmethod
    def resolve_previous_version(alias: Alias) -> int | None:
        return alias.previous_release.version if alias.previous_release else None


class Page(Schema):
    offset: int = Field(0, ge=0, le=MAX_INTEGER)
    limit: int = Field(100, ge=1, le=1000)
