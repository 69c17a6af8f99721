"""The parameters that every model has: filters for its input."""

from abc import ABCMeta
from collections.abc import Sequence
from dataclasses import fields
from typing import Any, Self

from sklearn.base import BaseEstimator

from spiking.errors import SpikingError
from spiking.events import Clip
from spiking.transforms import Filters, find_hot_pixels

_CHAINED = tuple(field.name for field in fields(Filters))
FILTER_PARAMETERS = (*_CHAINED, "remove_refresh")
_CLIPS_FOR_HOT_PIXELS = 200


class _PassesFilters(ABCMeta):
    """Lets each model's constructor take the filters, with no word of them in its `__init__`."""

    def __call__(cls, *arguments: Any, **parameters: Any) -> Any:
        filters = {name: parameters.pop(name) for name in FILTER_PARAMETERS if name in parameters}
        made = super().__call__(*arguments, **parameters)
        vars(made).update(filters)
        return made


class TakesFilters(BaseEstimator, metaclass=_PassesFilters):
    """An estimator with the fields of `Filters` among its parameters.

    `hot_pixels` may also be True, to find them in the training clips. `remove_refresh` comes last,
    and gives each clip's events new times without a screen's rhythm.
    """

    hot_pixels: bool | Sequence[Sequence[int]] = False
    crop: Sequence[int] | None = None
    refractory_us: int | None = None
    background_us: int | None = None
    binning: int = 1
    remove_refresh: bool = False

    @classmethod
    def _get_param_names(cls) -> list[str]:
        return [*super()._get_param_names(), *FILTER_PARAMETERS]

    def set_params(self, **parameters: Any) -> Self:
        super().set_params(**parameters)
        self._filters_with(())  # so that a wrong value shows now, and not after reading the data
        return self

    def _filters_for(self, clips: Sequence[Clip]) -> Filters | None:
        if self.hot_pixels is not True:
            return self._filters_with(())
        return self._filters_with(
            find_hot_pixels(clips[:: -(-len(clips) // _CLIPS_FOR_HOT_PIXELS)])
        )

    def _filters_with(self, found: Any) -> Filters | None:
        """The filters, given the hot pixels that were found. None if they would change nothing."""
        if self.remove_refresh not in (True, False):
            raise SpikingError(f"remove_refresh must be true or false: {self.remove_refresh!r}.")
        settings = {name: getattr(self, name) for name in _CHAINED}
        if self.hot_pixels is None or isinstance(self.hot_pixels, bool):
            settings["hot_pixels"] = found if self.hot_pixels else ()
        filters = Filters(**settings)
        return None if filters == Filters() else filters
