"""Selection of a file reader by file extension."""

from collections.abc import Collection
from pathlib import Path

from atrisk.errors import DataError
from atrisk.io.arrow import ARROW_FORMATS, read_arrow_file
from atrisk.io.contents import TableContents
from atrisk.io.csv import read_delimited_text
from atrisk.io.excel import WORKBOOK_SUFFIXES, read_workbook
from atrisk.io.source import TEXT_FILE_OPTIONS, WORKBOOK_OPTIONS, Source
from atrisk.io.statistical_formats import STATISTICAL_FORMATS, read_statistical_file


def read_file(source: Source, expected_names: Collection[str]) -> TableContents:
    """Return the cells and metadata of the data file `source.data`, in any supported format.

    The header of a text file or workbook is found by searching for the columns `expected_names`.
    """
    path = Path(source.data).expanduser()
    suffix = path.suffix.lower()
    casefolded_names = {name.casefold() for name in expected_names}
    if path.is_dir():
        raise DataError(
            f"{path} is a directory. Give the path of one file. Only a parametric fit without "
            "Source options reads a directory of Parquet files."
        )
    try:
        with path.open("rb") as file:
            if suffix in WORKBOOK_SUFFIXES:
                source.validate_options(WORKBOOK_OPTIONS, f"the workbook {path}")
                return read_workbook(path, casefolded_names, source)
            if suffix in ARROW_FORMATS:
                source.validate_options((), str(path))
                return read_arrow_file(path)
            if suffix in STATISTICAL_FORMATS:
                source.validate_options((), str(path))
                return read_statistical_file(path, source)
            source.validate_options(TEXT_FILE_OPTIONS, f"{path}, which is not a workbook")
            return read_delimited_text(file.read(), path, casefolded_names, source)
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror or error}.") from None
