"""The column types that a caller can request from a table."""

from enum import Enum, auto


class ColumnType(Enum):
    """The use of a column in a model, which determines how its text is converted."""

    NUMBER = auto()  # numbers; any other text is an error
    INFERRED = auto()  # numbers or a factor, inferred from the values
    CATEGORY = auto()  # numbers if all labels parse to distinct numbers, and otherwise a factor
    LABEL = auto()  # a factor with unchanged labels, even if they are all numeric
    IDENTIFIER = auto()  # cluster or subject identifiers
    EVENT = auto()  # an event indicator, as numbers or labels
    DATE = auto()  # dates, converted to days since 1970
