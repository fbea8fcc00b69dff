"""A Python function as a capability: its schemas, from its type hints, and how to call it."""

import inspect
import re
import types
from collections import abc
from collections.abc import Callable
from typing import Annotated, Any, Union, get_args, get_origin, get_type_hints

from pydantic import BaseModel, ConfigDict, Field, PydanticUserError, TypeAdapter, create_model
from pydantic.json_schema import GenerateJsonSchema

from agent_reach.provider.context import CallContext
from agent_reach.provider.signals import Handoff

_ITERATORS = (
    abc.Iterator,
    abc.Iterable,
    abc.Generator,
    abc.AsyncIterator,
    abc.AsyncIterable,
    abc.AsyncGenerator,
)
_ARGS_SECTION = re.compile(r"^(?:Args|Arguments|Parameters):\n((?:[ \t]+.*\n?|\n)+)", re.MULTILINE)
_ARGUMENT = re.compile(r"^([ \t]+)(\w+)(?: \(.*?\))?: *(.*(?:\n\1[ \t]+.*)*)", re.MULTILINE)


class _WithoutTitles(GenerateJsonSchema):
    """A title that repeats its field's name only costs a model tokens."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def _members(hint: Any) -> tuple[Any, ...]:
    return get_args(hint) if get_origin(hint) in (Union, types.UnionType) else (hint,)


class Function:
    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self.is_generator = inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function)
        self.is_async = inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function)
        docstring = inspect.getdoc(function) or ""
        self.description = _ARGS_SECTION.sub("", docstring).strip()
        self._context_name: str | None = None
        self._names: dict[str, str] = {}
        try:
            hints = get_type_hints(function, include_extras=True)
            self._model = self._parameter_model(hints, _documented_arguments(docstring))
            self.input_schema = self._model.model_json_schema(schema_generator=_WithoutTitles)
            self.output_schema = self._output_schema(hints.get("return", Any))
        except (NameError, PydanticUserError) as error:
            raise TypeError(
                f"The type hints of {function.__name__} cannot become a schema: {error}"
            ) from None
        del self.input_schema["title"]

    def _parameter_model(self, hints: dict[str, Any], documented: dict[str, str]) -> type[BaseModel]:
        fields: dict[str, Any] = {}
        config = ConfigDict(extra="forbid")
        for name, parameter in inspect.signature(self.function).parameters.items():
            hint = hints.get(name, Any)
            if parameter.kind in (parameter.VAR_POSITIONAL, parameter.POSITIONAL_ONLY):
                raise TypeError(
                    f"{self.function.__name__} is called by keyword, so '{name}' cannot be positional."
                )
            if parameter.kind is parameter.VAR_KEYWORD:
                config["extra"] = "allow"
            elif CallContext in _members(hint):
                self._context_name = name
            else:
                # Under an alias, a parameter may have a name that pydantic keeps for itself.
                self._names[field := f"field_{len(fields)}"] = name
                notes = (
                    Field(alias=name, description=documented[name])
                    if name in documented
                    else Field(alias=name)
                )
                default = ... if parameter.default is parameter.empty else parameter.default
                fields[field] = (Annotated[hint, notes], default)
        return create_model("Parameters", __config__=config, **fields)

    def _output_schema(self, hint: Any) -> dict[str, Any] | None:
        if self.is_generator:
            chunk = get_args(hint)[0] if get_origin(hint) in _ITERATORS and get_args(hint) else Any
            hint = types.GenericAlias(list, chunk)
        returned = tuple(member for member in _members(hint) if member is not Handoff)
        if not returned or Any in returned:
            return None
        union: Any = Union[returned]  # noqa: UP007
        adapter: TypeAdapter[Any] = TypeAdapter(union)
        return adapter.json_schema(mode="serialization", schema_generator=_WithoutTitles)

    def arguments(self, params: dict[str, Any], context: Callable[[], CallContext]) -> dict[str, Any]:
        """Keyword arguments of the hinted types. Raises pydantic's `ValidationError`."""
        parsed = self._model.model_validate(params)
        values = parsed.__dict__
        arguments = {name: values[field] for field, name in self._names.items()}
        if parsed.__pydantic_extra__:
            arguments = parsed.__pydantic_extra__ | arguments
        if self._context_name:
            arguments[self._context_name] = context()
        return arguments


def _documented_arguments(docstring: str) -> dict[str, str]:
    section = _ARGS_SECTION.search(docstring)
    return {
        name: " ".join(text.split()) for _, name, text in _ARGUMENT.findall(section[1] if section else "")
    }
