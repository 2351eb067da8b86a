"""Settings that name one of several kinds: ours, or those that an installed package adds."""

from importlib.metadata import entry_points
from typing import Any

from pydantic import BeforeValidator

from shared.config import StrictModel, expand_kind


def one_of(base: type[StrictModel], group: str, *built_in: type[StrictModel]) -> BeforeValidator:
    """Read `kind` as a built-in class or an entry point of `group`.

    Only installed packages can add a kind, so no file can make us import a module of its choosing.
    """
    known = {option.model_fields["kind"].default: option for option in built_in}

    def resolve(given: Any) -> Any:
        given = expand_kind(given)
        if not isinstance(given, dict):
            return given
        kind = str(given.get("kind"))
        if kind in known:
            return known[kind].model_validate(given)
        added = entry_points(group=group)
        if kind not in added.names:
            names = ", ".join([*known, *sorted(added.names)])
            raise ValueError(f"there is no kind {kind!r:.60}; choose from {names}")
        try:
            option = added[kind].load()
        except (ImportError, AttributeError) as error:
            raise ValueError(f"the plug-in '{kind}' cannot be loaded ({error})") from None
        if not (isinstance(option, type) and issubclass(option, base)):
            raise ValueError(f"the plug-in '{kind}' is not a subclass of {base.__name__}")
        return option.model_validate(given)

    return BeforeValidator(resolve)
