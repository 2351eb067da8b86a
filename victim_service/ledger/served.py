"""Which model a ledger belongs to."""

from pathlib import Path

from shared.errors import InputError
from shared.models.bundle import BundleRecord
from victim_service.ledger.database import Database

_MODEL_FACT, _FOLDER_FACT = "model", "model_folder"


def claim_for(database: Database, model: BundleRecord, folder: Path) -> None:
    """Tie a ledger to one model: detector state and stored answers mean nothing for another."""
    database.set_fact(_MODEL_FACT, model.model_dump_json(), overwrite=False)
    if model_of(database) != model:
        raise InputError(
            f"The database {database.name} was made for another model; "
            "give this one its own with --database."
        )
    database.set_fact(_FOLDER_FACT, str(folder.resolve()))


def folder_of(database: Database) -> Path:
    """Where its model last was."""
    if (folder := database.fact(_FOLDER_FACT)) is None:
        raise InputError(f"Name the model that {database.name} is for with --victim.")
    return Path(folder)


def model_of(database: Database) -> BundleRecord:
    return BundleRecord.model_validate_json(left_by_server(database, _MODEL_FACT))


def left_by_server(database: Database, fact: str) -> str:
    if (stored := database.fact(fact)) is None:
        raise InputError(f"No model has been served from the database {database.name} yet.")
    return stored
