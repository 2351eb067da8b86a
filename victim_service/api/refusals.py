"""Every way a request can be turned down. A refused request is never charged."""

from enum import Enum

from shared.errors import InputError, LimitError
from victim_service.ledger.database import DiskFull


class Reason(Enum):
    """The HTTP status, and the code that ModelArts uses for the case."""

    BAD_REQUEST = (400, "ModelArts.4105")
    KEY_MISSING = (401, "ModelArts.0201")
    KEY_INVALID = (401, "ModelArts.0203")
    QUOTA_SPENT = (403, "MExMI.QuotaSpent")
    KEY_BLOCKED = (403, "MExMI.KeyBlocked")
    NOT_FOUND = (404, "APIG.0101")
    WRONG_METHOD = (405, "MExMI.WrongMethod")
    TOO_SLOW = (408, "MExMI.TooSlow")
    CONFLICT = (409, "MExMI.Conflict")
    TOO_LARGE = (413, "ModelArts.4104")
    IDEMPOTENCY_MISMATCH = (422, "MExMI.IdempotencyMismatch")
    NO_ANSWER = (422, "MExMI.NoAnswer")
    RATE_LIMITED = (429, "ModelArts.4206")
    BAD_UPSTREAM = (502, "MExMI.BadUpstream")
    UNAVAILABLE = (503, "ModelArts.4302")
    UPSTREAM_TOO_SLOW = (504, "ModelArts.4503")

    def __init__(self, status: int, modelarts_code: str) -> None:
        self.status = status
        self.modelarts_code = modelarts_code


class Refusal(Exception):
    def __init__(self, reason: Reason, message: str, retry_after: int | None = None) -> None:
        super().__init__(message)
        self.reason = reason
        self.retry_after = retry_after

    @classmethod
    def of(cls, error: InputError) -> Refusal:
        too_large = isinstance(error, LimitError)
        return cls(Reason.TOO_LARGE if too_large else Reason.BAD_REQUEST, str(error))

    @property
    def headers(self) -> dict[str, str]:
        if self.reason.status == 401:
            return {"www-authenticate": "Bearer"}
        return {} if self.retry_after is None else {"retry-after": str(self.retry_after)}


class DiskFullRefusal(Refusal):
    @property
    def headers(self) -> dict[str, str]:
        return super().headers | {"mexmi-cause": "disk-full"}


def ledger_unavailable(cause: Exception | None = None) -> Refusal:
    if isinstance(cause, DiskFull):
        message = "The query log's disk is full or takes no writes, so nothing is answered."
        return DiskFullRefusal(Reason.UNAVAILABLE, message, 1)
    return Refusal(Reason.UNAVAILABLE, "The query log is unavailable, so nothing is answered.", 1)
