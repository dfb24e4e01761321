"""Other defaults than today's. Each function gives a context in which they hold, which also works as a decorator."""

import contextlib
import dataclasses
from unittest import mock

from pydantic import BaseModel

from gmooar.schema.run import RunSpec
from gmooar.schema.strategies import PerObjective
from gmooar.tabular import defaults as table_defaults

_OTHER_WORD = {"relu": "silu", "silu": "relu", "float64": "float32", "float32": "float64", "even": "random"}
_OTHER_WORD |= {"random": "even", "gaussian": "exponential", "riesz": "gaussian"}


@contextlib.contextmanager
def _changing_defaults(change):
    usual = RunSpec.choose_defaults
    with mock.patch.object(RunSpec, "choose_defaults", lambda *args, **kwargs: change(usual(*args, **kwargs))):
        yield


def _with_fields(record, fields):
    if dataclasses.is_dataclass(record):
        return dataclasses.replace(record, **fields)
    return record.model_copy(update=fields)


def _merge(record, changes):
    if not isinstance(changes, dict):
        return changes
    return _with_fields(record, {name: _merge(getattr(record, name), value) for name, value in changes.items()})


def with_rule(rule):
    """Changes some of every run's `Defaults`. A dict changes a record's fields, and any other value replaces one."""
    return _changing_defaults(lambda defaults: _merge(defaults, rule))


def without_pilot_runs():
    """Spares a small table its search for a weight decay, which takes longer than a short run itself."""
    return with_rule({"pilot": None})


def all_tables_large():
    """A table that counts as large needs no pilot runs."""
    thresholds = [name for name in vars(table_defaults) if name.endswith("_ROWS")]
    return mock.patch.multiple(table_defaults, **dict.fromkeys(thresholds, 0))


def _change_chosen(record, left_out):
    """A field that has the value of one left out was not chosen, and may mean that a feature is off."""
    values = {name: getattr(record, name) for name in left_out}
    return _with_fields(record, {name: _change(value) for name, value in values.items() if value != left_out[name]})


def _change(value):
    if isinstance(value, PerObjective):  # which objectives reach 0 is a fact of the problem
        return _with_fields(value, _change(value.model_dump(exclude={"ideal_is_zero"})))
    if isinstance(value, BaseModel):
        return _change_chosen(value, {name: field.default for name, field in type(value).model_fields.items()})
    if dataclasses.is_dataclass(value):
        return _change_chosen(value, {field.name: field.default for field in dataclasses.fields(value)})
    if callable(value):
        return lambda facts: _change(value(facts))
    if isinstance(value, dict):
        return {key: _change(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map(_change, value))
    if isinstance(value, str):
        return _OTHER_WORD.get(value, value)
    if isinstance(value, bool):
        return not value
    if isinstance(value, int):
        return value + 1
    return value if value is None else 0.7 * value


def every_default_changed():
    """Gives every number, flag and word of a new run's defaults another value that can still train."""
    return _changing_defaults(_change)
