"""A context manager that `async with` takes too."""

from contextlib import AbstractContextManager
from typing import Any, Self


class EitherWith(AbstractContextManager[Any]):
    async def __aenter__(self) -> Self:
        self.__enter__()
        return self

    async def __aexit__(self, *outcome: Any) -> None:
        self.__exit__(*outcome)
