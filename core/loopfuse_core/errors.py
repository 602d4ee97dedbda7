"""Whether a result is a failure, and of what class: by what is known first, and by text last."""

import re
from typing import Any

import msgspec

from loopfuse_core import text
from loopfuse_core.message import Failure
from loopfuse_core.step import ErrorClass

BLOCKED = "loopfuse.blocked"
"""The `error_type` of our own refusal of a call."""

_STRUCTURED_BYTES = 8192
"""An error object is small. Parsing every large result would cost more than all else."""
_HEAD_BYTES = 240

_TRANSIENT = re.compile(
    r"time.?out|timed out|rate.?limit|too many requests|unavailable|overloaded|temporar|transient"
    r"|try again later|connection|throttl|deadline|busy|bad gateway|internal.?(?:server.?)?error"
    r"|\b(?:408|429|50[0234])\b|超时|稍后|限流|タイムアウト".encode()
)
_INVALID = re.compile(
    r"invalid|validation|valueerror|typeerror|jsondecode|argument|parameter|required|malformed"
    r"|bad.?request|\b(?:400|422)\b|参数|无效".encode()
)
_MISSING = re.compile(
    r"not.?found|no such|no (?:\w+ )?(?:match|result|record|entry)|not exist|unknown|\b404\b"
    r"|nicht gefunden|introuvable|non trouv|n(?:o|ão) (?:se )?encontr|non trovat|niet gevonden"
    r"|nie znaleziono|bulunamad|не найден|未找到|找不到|不存在|見つかり|찾을 수 없".encode()
)
_ERROR_WORDS = (
    "error|exception|fatal|failed|failure|fehler|fehlgeschlagen|erreur|échec|Échec|erro|errore|fout"
    "|fallo|falha|błąd|hata|chyba|lỗi|kesalahan|[оО]шибка|σφάλμα|خطأ|שגיאה|त्रुटि"
).replace("[оО]шибка", "ошибка|Ошибка")
_ERROR_TEXT = re.compile(
    rf"""
      (?:^|:\ )\W{{0,3}}(?:[a-z]{{1,12}}\ ){{0,2}}[a-z_.]{{0,60}}?(?:{_ERROR_WORDS})
        (?![a-z_-]|["']?\ ?[:=]\ ?(?:\d{{1,2}}\b|\d+\s*(?:[,;)]|$)|none|null|false)|\ (?:rate|count))
        (?<!no\ error)(?<!without\ error)
    | traceback\ \(most | permission\ denied | access\ denied | command\ not\ found | no\ such\ file
    | timed\ out | connection\ (?:refused|reset) | too\ many\ requests | rate\ limit\ (?:exc|reach)
    | service\ unavailable | bad\ gateway | ^(?:http\S{{0,4}}\ )?[45]\d\d\ (?:not|bad|un|for|int|gat)
    | ^.{{0,40}}(?:错误|錯誤|失败|失敗|异常|超时|エラー|오류|실패)(?!(?:数|率)|:?\ ?\d{{1,2}}\b)
    """.encode(),
    re.VERBOSE,
)
_NAMES_A_THING = re.compile(rb"[/`]|[ (]'|[a-z]\.[a-z]|command")
_OPTION = re.compile(
    rb'"\w{0,24}(?:time|retr|attempt|limit|wait)\w{0,24}":[\d.]++|"\w{1,40}":(?:true|false|null)'
)
_FAILED_STATES = ("error", "failed", "failure", "fail")


def classify(result: bytes, failure: Failure | None) -> ErrorClass:
    """`result` is in lower case."""
    head = result[:_HEAD_BYTES].lstrip()
    if failure is not None:
        names = " ".join(failure.exception_types).lower().encode()
        return _by_status(failure.status) or _by_words(names) or _class_of(result)
    if head.startswith(b"{") and (fields := _as_object(result)) is not None:
        return _by_fields(fields, result)
    if head.startswith((b"{", b"[{", b'["')):
        return ErrorClass.NONE  # Records that mention errors are data.
    return _class_of(result) if _ERROR_TEXT.search(head) else ErrorClass.NONE


def gist(error: bytes, action: bytes) -> bytes:
    """What makes two errors the same one: all but their numbers, and the item that failed."""
    if len(error) < _HEAD_BYTES and _MISSING.search(error) and not _NAMES_A_THING.search(error):
        # A bare "not found" answers one look-up, and says nothing against the next.
        return b" ".join(text.words(_OPTION.sub(b"", action)))
    return text.mask_numbers(error, action)


def is_our_refusal(result: str) -> bool:
    head = result[:_HEAD_BYTES]
    return BLOCKED in head and "error_type" in head


def _as_object(result: bytes) -> dict[str, Any] | None:
    if len(result) > _STRUCTURED_BYTES:
        return None
    try:
        return msgspec.json.decode(result, type=dict[str, Any])
    except (ValueError, RecursionError):
        return None


def _by_fields(fields: dict[str, Any], result: bytes) -> ErrorClass:
    get = fields.get
    if get("ok") is True or get("success") is True:
        return ErrorClass.NONE
    status = _by_status(get("status_code") or get("statuscode") or get("status") or get("code"))
    error = get("error")
    failed = (
        status
        or get("ok") is False
        or get("success") is False
        or get("status") in _FAILED_STATES
        or (error and type(error) not in (int, float))  # A number is a measurement.
        or any(map(get, ("error_type", "iserror", "is_error", "exit_code", "returncode")))
        or (isinstance(get("errors"), list) and get("errors") and len(fields) <= 2)
    )
    if not failed:
        return ErrorClass.NONE
    retryable = get("retryable")
    if retryable is True:
        return ErrorClass.TRANSIENT
    found = status or _by_words(str(get("error_type", "")).encode()) or _class_of(result)
    return ErrorClass.PERMANENT if retryable is False and found is ErrorClass.TRANSIENT else found


def _by_status(status: object) -> ErrorClass:
    if not isinstance(status, int) or not 400 <= status < 600:
        return ErrorClass.NONE
    if status in (408, 425, 429) or (status >= 500 and status != 501):
        return ErrorClass.TRANSIENT
    return ErrorClass.INVALID_ARGUMENTS if status in (400, 422) else ErrorClass.PERMANENT


def _by_words(words: bytes) -> ErrorClass:
    if _TRANSIENT.search(words):
        return ErrorClass.TRANSIENT
    return ErrorClass.INVALID_ARGUMENTS if _INVALID.search(words) else ErrorClass.NONE


def _class_of(error: bytes) -> ErrorClass:
    # A traceback names its cause last.
    cause = error[-_HEAD_BYTES:] if b"traceback" in error[:_HEAD_BYTES] else error[:_HEAD_BYTES]
    return _by_words(cause) or ErrorClass.PERMANENT
