"""MATLAB files, in which Caltech and CityPersons keep their labels."""

import io
from typing import Any

from input_pipeline.files import File, read_bytes
from pedcore.errors import UserError


def read_variables(file: File) -> dict[str, Any]:
    from scipy.io import loadmat  # Importing SciPy takes longer than scoring CityPersons.

    data = read_bytes(file)
    try:
        variables = loadmat(io.BytesIO(data))
    except Exception as error:  # SciPy raises half a dozen types for a damaged file.
        raise UserError(
            f"{file}: not a MATLAB file, or a cut-off one ({error}); download it again"
        ) from None
    return {name: value for name, value in variables.items() if not name.startswith("__")}
