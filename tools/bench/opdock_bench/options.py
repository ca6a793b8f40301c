"""Suites get the user's choices as Options."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Options:
    threads: int  # opdock and every loaded BLAS and OpenMP library already use so many.
    matrices: list[str]  # inputs.matrix() takes these names.
    widths: list[int] | None  # None leaves the choice to the suite.
    dtype: str
    aligned: bool
