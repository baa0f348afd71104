"""Settings that validate themselves, both in the script and in calls."""

from typing import Annotated, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    Field,
    ValidationError,
    computed_field,
    field_validator,
    model_validator,
)

import swimpool


class Lattice(BaseModel, frozen=True):
    kind: Literal["square", "honeycomb"] = "square"
    side: Annotated[int, AfterValidator(lambda side: side + side % 2)] = Field(8, gt=0)


class Trial(BaseModel):
    lattice: Lattice
    temperature: float
    tags: set[str] = {"ising", "metropolis", "periodic"}

    @field_validator("temperature")
    @classmethod
    def is_positive(cls, value):
        if value <= 0:
            raise ValueError("it is below absolute zero")
        return value

    @model_validator(mode="before")
    @classmethod
    def from_beta(cls, data):
        return {"temperature": 1 / data["beta"], **data} if "beta" in data else data

    @computed_field
    @property
    def spins(self) -> int:
        return self.lattice.side**2


def cool(trial):
    try:
        return Trial(lattice={"side": trial.lattice.side + 1}, temperature=trial.temperature - 1)
    except ValidationError as error:
        return error.errors()[0]["msg"]


trials = [Trial(lattice=Lattice(side=5), beta=beta) for beta in (0.2, 2, 0.4, 0.5, 4, 0.8)]
with swimpool.Pool() as pool:
    for cooled in pool.map(cool, trials):
        print(cooled.model_dump_json(exclude={"tags"}) if isinstance(cooled, Trial) else cooled)
