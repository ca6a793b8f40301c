"""What the user chose, as suites see it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Options:
    threads: int  # already set for opdock, and for every BLAS and OpenMP library that is loaded
    matrices: list[str]  # for inputs.matrix()
    widths: list[int] | None  # None leaves the choice to the suite
    dtype: str
    aligned: bool
