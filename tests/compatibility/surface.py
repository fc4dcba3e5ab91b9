"""The public surface as facts, one a line: `owner > part > part: what is true of it`.

A fact names nothing internal: no class, module or OpenAPI component, and no help text.
"""

import dataclasses
import enum
import inspect
import json
import re
from collections.abc import Mapping

import numpy as np
import pydantic
import typer.main
from prometheus_client.parser import text_string_to_metric_families

REQUIRED = ": required"


def broken_promises(released, today):
    """What a program that relies on the `released` facts could trip over `today`.

    An input may stop being required. A new one may be required only by something that is new too.
    """
    lost = {fact for fact in released - today if not fact.endswith(REQUIRED)}
    paths = [fact.split(": ")[0].split(" > ") for fact in released]
    known = {" > ".join(path[: n + 1]) for path in paths for n in range(len(path))}
    demanded = {
        fact
        for fact in today - released
        if fact.endswith(REQUIRED) and fact.rpartition(" > ")[0] in known
    }
    return sorted([f"lost: {fact}" for fact in lost] + [f"new: {fact}" for fact in demanded])


def http_facts(document):
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            # The name of a path parameter never reaches the wire.
            route = f"http {method.upper()} {re.sub(r'{[^}]*}', '{}', path)}"
            yield f"{route}: exists"
            for parameter in operation.get("parameters", []):
                if parameter["in"] != "path":
                    subject = f"{route} > {parameter['in']} {parameter['name'].lower()}"
                    required = parameter.get("required", False)
                    yield from _input_facts(subject, parameter["schema"], document, required)
            body = operation.get("requestBody", {})
            if body.get("required"):
                yield f"{route} > body{REQUIRED}"
            for media_type, content in body.get("content", {}).items():
                subject = f"{route} > body > {media_type}"
                yield from _input_facts(subject, content["schema"], document)
            for status, response in operation["responses"].items():
                yield f"{route} > {status}: exists"
                owner = f"{route} > {status}" if status.startswith("2") else "http error"
                for media_type, content in response.get("content", {}).items():
                    schema = content.get("schema", {})
                    yield from _output_facts(f"{owner} > {media_type}", schema, document)


def metric_facts(exposition):
    for family in text_string_to_metric_families(exposition):
        if family.name.startswith("hardshot_") and not family.name.endswith("_created"):
            yield f"metric {family.name}: is {family.type}"
            for sample in family.samples:
                yield from (f"metric {family.name}: has label {name}" for name in sample.labels)


def setting_facts(settings_class):
    prefix = settings_class.model_config["env_prefix"]
    schema = settings_class.model_json_schema()
    for name, field in settings_class.model_fields.items():
        subject = f"settings > {(prefix + name).upper()}"
        yield from _input_facts(subject, schema["properties"][name], schema, field.is_required())


def cli_facts(app):
    return _command_facts("cli hardshot", typer.main.get_command(app))


def signature_facts(subject, function):
    yield f"{subject}: is callable"
    parameters = inspect.signature(function).parameters.values()
    public = [each for each in parameters if each.name != "self" and each.name[0] != "_"]
    for position, each in enumerate(public):
        if each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            yield f"{subject}: takes {each.kind.description} arguments"
            continue
        parameter = f"{subject} > {each.name}"
        if each.kind != each.KEYWORD_ONLY:
            yield f"{parameter}: at position {position}"
        if each.kind != each.POSITIONAL_ONLY:
            yield f"{parameter}: by keyword"
        if each.default is each.empty:
            yield parameter + REQUIRED
        else:
            yield f"{parameter}: defaults to {_shown(each.default)}"


def class_facts(subject, kind, made=True):
    """A class of the client: its methods, and its fields or, if users make it, its constructor."""
    inherited = set()
    if issubclass(kind, pydantic.BaseModel):
        schema = kind.model_json_schema(by_alias=False)
        yield from _output_facts(subject, schema, schema)
        inherited = set(dir(pydantic.BaseModel))
    elif made:
        yield from signature_facts(subject, kind)
    if issubclass(kind, Exception):
        yield f"{subject}: is an exception"
        inherited = set(dir(Exception))
    for name in set(dir(kind)) - inherited:
        if name in ("__enter__", "__exit__"):
            yield f"{subject} > {name}: exists"
        elif not name.startswith("_"):
            if inspect.isroutine(member := getattr(kind, name)):
                yield from signature_facts(f"{subject} > {name}", member)
            else:
                yield f"{subject} > {name}: exists"


def value_facts(subject, value):
    """The fields and properties of a returned value, by attribute path."""
    if value is None:
        yield f"{subject}: exists"
    elif isinstance(value, Mapping | list | tuple):
        mapping = isinstance(value, Mapping)
        yield f"{subject}: is a {'mapping' if mapping else 'sequence'}"
        for item in value.values() if mapping else value:
            yield from value_facts(f"{subject} > []", item)
    elif dataclasses.is_dataclass(value) or isinstance(value, pydantic.BaseModel):
        yield f"{subject}: exists"
        for name in _attributes(value):
            yield from value_facts(f"{subject} > {name}", getattr(value, name))
    else:
        yield f"{subject}: exists"
        kinds = (bool, int, float, str, np.ndarray)
        if kind := next((kind for kind in kinds if isinstance(value, kind)), None):
            yield f"{subject}: is {kind.__name__}"


def _attributes(value):
    kind = type(value)
    if dataclasses.is_dataclass(value):
        fields = [field.name for field in dataclasses.fields(value)]
    else:
        fields = list(kind.model_fields)
    own = set(dir(kind)) - set(dir(pydantic.BaseModel))
    properties = [name for name in own if isinstance(inspect.getattr_static(kind, name), property)]
    return [name for name in fields + properties if not name.startswith("_")]


def _command_facts(subject, command):
    yield f"{subject}: exists"
    arguments = [each for each in command.params if each.param_type_name == "argument"]
    for each in command.params:
        if each in arguments:
            names = [f"argument {arguments.index(each)}"]
        else:
            names = each.opts
            yield from (f"{subject} > {name}: exists" for name in each.secondary_opts)
        for name in names:
            parameter = f"{subject} > {name}"
            flag = getattr(each, "is_flag", False)
            yield f"{parameter}: {'is a flag' if flag else 'takes a value'}"
            if each.multiple or each.nargs == -1:
                yield f"{parameter}: may be repeated"
            # Typer has kept a parameter's choices in two places.
            kind = getattr(each, "type_descriptor", None) or each.type
            for choice in getattr(kind, "choices", None) or ():
                yield f"{parameter}: accepts {_shown(choice)}"
            if each.required:
                yield parameter + REQUIRED
            else:
                yield f"{parameter}: defaults to {_shown(each.default)}"
    for name, subcommand in getattr(command, "commands", {}).items():
        yield from _command_facts(f"{subject} {name}", subcommand)


def _input_facts(subject, schema, document, required=False):
    """One fact for each type, so that an input may come to accept more."""
    if required:
        yield subject + REQUIRED
    if "default" in schema:
        yield f"{subject}: defaults to {_shown(schema['default'])}"
    for option in _alternatives(schema, document):
        for accepted in map(_shown, _values(option)) if _values(option) else [_type(option)]:
            yield f"{subject}: accepts {accepted}"
        for name, part in _parts(option):
            needed = name in option.get("required", ())
            yield from _input_facts(f"{subject} > {name}", part, document, needed)


def _output_facts(subject, schema, document):
    """One fact for all types, since a reader would trip over a new one, such as null."""
    options = _alternatives(schema, document)
    yield f"{subject}: is {' or '.join(sorted(set(map(_type, options))))}"
    for option in options:
        yield from (f"{subject}: may be {_shown(value)}" for value in _values(option))
        for name, part in _parts(option):
            yield from _output_facts(f"{subject} > {name}", part, document)


def _alternatives(schema, document):
    if "$ref" in schema:
        target = document
        for step in schema["$ref"].split("/")[1:]:
            target = target[step]
        return _alternatives(target, document)
    if options := schema.get("anyOf") or schema.get("oneOf"):
        return [each for option in options for each in _alternatives(option, document)]
    return [schema]


def _parts(schema):
    yield from schema.get("properties", {}).items()
    yield from ((f"[{n}]", item) for n, item in enumerate(schema.get("prefixItems", [])))
    for key in ("items", "additionalProperties"):
        if isinstance(schema.get(key), dict):
            yield "[]", schema[key]


def _type(schema):
    return schema.get("type", "anything")


def _values(schema):
    return [schema["const"]] if "const" in schema else schema.get("enum", [])


def _shown(value):
    if callable(value):
        return "a function"
    if dataclasses.is_dataclass(value):
        value = dataclasses.astuple(value)
    return json.dumps(value.value if isinstance(value, enum.Enum) else value, default=str)
