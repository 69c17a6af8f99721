"""scikit-learn's protocol for an estimator, for a dataclass.

Its own base classes are not used, since importing them takes longer than labelling a clip.
"""

from dataclasses import fields
from typing import Any

from spiking.errors import unknown


def parameters_of(model: Any, deep: bool) -> dict[str, Any]:
    """With `deep`, also those of a parameter that is a model, as `teacher__epochs`."""
    own = dict(sorted((one.name, getattr(model, one.name)) for one in fields(model)))
    for name, value in list(own.items()) if deep else ():
        if hasattr(value, "get_params") and not isinstance(value, type):
            own |= {f"{name}__{key}": inner for key, inner in value.get_params().items()}
    return own


def set_parameters(model: Any, values: dict[str, Any]) -> None:
    known = [one.name for one in fields(model)]
    for key in sorted(values, key=lambda key: "__" in key):
        name, _, inner = key.partition("__")
        if name not in known:
            raise unknown(f"{type(model).__name__} parameter", name, known)
        if inner:
            getattr(model, name).set_params(**{inner: values[key]})
        else:
            setattr(model, name, values[key])


def brief_repr(model: Any) -> str:
    """The class, and the parameters that differ from their defaults."""
    pairs = ((one, getattr(model, one.name)) for one in fields(model))
    texts = {one.name: repr(value) for one, value in pairs if repr(value) != repr(one.default)}
    shown = (f"{k}={text if len(text) <= 60 else '...'}" for k, text in sorted(texts.items()))
    return f"{type(model).__name__}({', '.join(shown)})"


def classifier_tags() -> Any:
    from sklearn.utils import ClassifierTags, Tags, TargetTags

    return Tags("classifier", TargetTags(required=True), classifier_tags=ClassifierTags())


def check_is_fitted(model: Any) -> None:
    if not model.__sklearn_is_fitted__():
        from sklearn.exceptions import NotFittedError

        raise NotFittedError(f"This {type(model).__name__} is not fitted yet. Call fit first.")
