"""The cells of an Excel or OpenDocument workbook."""

from io import BytesIO
from typing import Any

from python_calamine import CalamineError, CalamineWorkbook

from .isolation import UnreadableFileError


def parse_workbook(content: bytes) -> dict[str, list[list[Any]]]:
    """Map each sheet's name to its rows, of which the blank ones are empty lists."""
    sheets, blank_row = {}, list[Any]()
    try:
        with CalamineWorkbook.from_filelike(BytesIO(content)) as workbook:
            for name in workbook.sheet_names:
                rows = workbook.get_sheet_by_name(name, load_merged_cells=False).to_python(
                    skip_empty_area=False
                )
                sheets[name] = [row if "".join(map(str, row)).strip() else blank_row for row in rows]
                while sheets[name] and not sheets[name][-1]:
                    sheets[name].pop()
    except CalamineError as error:
        cause = "too large" if "limit" in str(error) else f"damaged, or has a password ({error})"
        raise UnreadableFileError(cause) from error
    return sheets
