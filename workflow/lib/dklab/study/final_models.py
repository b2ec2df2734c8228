"""The model file inside a `FinalFit`, as the analyses of a study use it."""

from hashlib import sha256
from tempfile import NamedTemporaryFile
from typing import Any

from dklab.evaluation.records import FinalFit
from dklab.serialization.model_file import load

__all__ = ["hash_model", "load_model"]


def hash_model(final_fit: FinalFit) -> str:
    """Leave out the safetensors header, whose keys are in random order."""
    content = final_fit.model_file
    return sha256(content[8 + int.from_bytes(content[:8], "little") :]).hexdigest()


def load_model(final_fit: FinalFit) -> Any:
    with NamedTemporaryFile() as file:
        file.write(final_fit.model_file)
        file.flush()
        return load(file.name)
